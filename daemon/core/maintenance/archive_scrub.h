/* Reads the archive's copies every `scrub-every`, one checkpoint at a time on each maintainer. */
#pragma once

#include "daemon/core/state/state.h"
#include "daemon/model/layout.h"
#include "daemon/model/ledger.h"

void archive_scrub_review(struct core *core, const struct job *job, const struct ledger *ledger);
