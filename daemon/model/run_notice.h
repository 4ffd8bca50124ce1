/* The line that tells a user what a launch goes on from. The caller frees it; NULL is no line. */
#pragma once

#include "daemon/model/ledger.h"
#include "daemon/model/message.h"

char *run_notice_resume(const struct ledger *ledger, const Pb__CommitRecord *commit,
                        int64_t now_ms);
/* For a first stage that finds nothing to resume from. A job that never had a backup gets none. */
char *run_notice_start_over(const struct ledger *ledger, int64_t now_ms);
/* Before a fresh start deletes what that stage has. */
char *run_notice_fresh(const struct ledger *ledger, uint32_t stage, int64_t now_ms);
