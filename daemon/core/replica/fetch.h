/* Makes sure that this node has an intact copy of one part, however many ask for it at once. */
#pragma once

#include "common/error.h"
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
     * Never called at once. The error is Lost only if every copy is damaged or gone. `damage_note`
     * tells of a damaged copy that was skipped, or is NULL.
     */
    void (*done)(struct core *core, void *owner, uint32_t part, const struct error *error,
                 const char *damage_note);
    void *owner;
};

/* The caller must lease the checkpoint until it is done. */
void fetch_part(struct core *core, const struct fetch_request *request);
void fetches_lose_node(struct core *core, uint64_t node);
void fetches_tick(struct core *core);
