/* Reads one job from the catalog, and then goes on. */
#pragma once

#include "common/error.h"
#include "daemon/core/state/state.h"
#include "daemon/model/layout.h"
#include "daemon/model/ledger.h"

/* On failure the ledger is empty. It is cleared afterwards: keep it with ledger_take(). */
typedef void ledger_done(struct core *core, void *owner, struct ledger *ledger,
                         const struct error *error);

/* `done` is never called before this returns. */
void read_ledger(struct core *core, uint64_t catalog, const struct job *job, ledger_done *done,
                 void *owner);
