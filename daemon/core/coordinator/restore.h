/* What a call to restore does once all ranks have made it. */
#pragma once

#include "daemon/core/coordinator/attempt.h"
#include "daemon/core/state/state.h"
#include "daemon/model/message.h"

struct restore *restore_new(const Pb__Choice *choice);
void restore_free(struct restore *restore);
const Pb__Choice *restore_choice(const struct restore *restore);

/* The rest acts on the attempt's call, and may end it. */
void restore_add_rank(struct attempt *attempt, uint32_t rank, const Pb__Restore *request);
void restore_begin(struct core *core, struct attempt *attempt);
void restore_checked(struct core *core, struct attempt *attempt, uint64_t sender,
                     const Pb__RestoreCheckResult *checked);
void restore_record_verdict(struct core *core, struct attempt *attempt);
bool restore_awaits_checks(const struct core *core, const struct attempt *attempt,
                           struct error *error);
