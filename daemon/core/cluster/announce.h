/* Tells the nodes that are up of a change to a job. */
#pragma once

#include "daemon/base/nodes.h"
#include "daemon/core/state/state.h"
#include "daemon/model/layout.h"
#include "daemon/model/ledger.h"

/* Has those nodes compare their stores with the catalog soon. */
void announce_reconcile(struct core *core, const struct job *job, const struct nodes *nodes);
/* Sends the ledger's index to its holders and to `others`, which it adds them to. */
void announce_index(struct core *core, const struct job *job, const struct ledger *ledger,
                    struct nodes *others);
