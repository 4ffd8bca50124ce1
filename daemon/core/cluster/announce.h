/*
 * Tells the nodes that are up of a change to a job. Whoever swaps does that, so each node can keep
 * its excerpt of the ledger without reading the catalog. One that misses a change reads it then.
 */
#pragma once

#include "daemon/base/list.h"
#include "daemon/base/nodes.h"
#include "daemon/core/state/state.h"
#include "daemon/model/layout.h"
#include "daemon/model/ledger.h"
#include "daemon/model/query.h"

/* Nodes that hear of the changes which this one makes, though they may hold nothing of the job. */
struct audience {
    struct list in_job;
    struct nodes nodes;
    int64_t revision; /* that they were last told of */
};

/*
 * Brings the ledger up to date with a swap that has succeeded, and tells its holders before and
 * after, its coordinator, its audience and this node. With `whole`, none of them depends on an
 * earlier message.
 */
void announce_swap(struct core *core, const struct job *job, struct ledger *ledger,
                   const struct query *swap, bool whole);
/* Sends whole excerpts to the ledger's holders and to `others`, which it adds them to. */
void announce_whole(struct core *core, const struct job *job, const struct ledger *ledger,
                    struct nodes *others);
/* Has those nodes compare their stores with the catalog soon. */
void announce_reconcile(struct core *core, const struct job *job, const struct nodes *nodes);

/* Adds the nodes, and sends its excerpt to each that may lack it. All zeros is an empty audience.
 */
void audience_extend(struct core *core, const struct job *job, struct audience *audience,
                     const struct ledger *ledger, const struct nodes *nodes);
void audience_clear(struct core *core, const struct job *job, struct audience *audience);
