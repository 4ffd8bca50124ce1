/* Makes sure that this node has a sound copy of one part, however many ask for it at once. */
#pragma once

#include "daemon/core/state/state.h"
#include "daemon/model/layout.h"
#include "daemon/model/message.h"

struct fetch_request {
    const struct job *job;
    const Pb__CommitRecord *commit;
    uint32_t part;
    uint64_t first_source; /* a node to ask before the holders, or 0 */
    bool bounded;          /* by the quota and the reserve */
    bool *progressed;      /* may be NULL */
    /*
     * Never called at once. The error is Lost only if every copy is damaged or gone. `mended` tells
     * of a damaged copy that was passed over, or is NULL.
     */
    void (*done)(struct core *core, void *owner, uint32_t part, const struct error *error,
                 const char *mended);
    void *owner;
};

/* The caller must hold the checkpoint until it is done. */
void fetch_part(struct core *core, const struct fetch_request *request);
void fetches_lose_node(struct core *core, uint64_t node);
void fetches_tick(struct core *core);
