/* How a rebuild makes what is at this node's archive address the catalog's archive. */
#pragma once

#include "daemon/base/list.h"
#include "daemon/core/state/state.h"
#include "daemon/model/archive_owner.h"

struct adoption {
    /* Set by its owner. */
    uint64_t catalog;
    bool accepts_new; /* an empty directory, another archive or none, in place of the recorded */
    bool *progressed; /* is set while it waits */

    /* From adoption_inspect(). */
    struct archive_id found;
    bool is_a_change; /* so what the catalog lists as archived need not be there */
    /* From adoption_claim(). */
    struct archive_id claimed;

    struct list in_core;
    int64_t since_ms;
    completion *done;
    void *owner;
};

/* Three steps, in this order. Each may call `done` at once. */

/* Changes nothing. Waits for the last owner's lease to run out, and fails if that is alive. */
void adoption_inspect(struct core *core, struct adoption *adoption, completion *done, void *owner);
/* Fences the last owner. No node uses the archive yet. */
void adoption_claim(struct core *core, struct adoption *adoption, completion *done, void *owner);
/* Only once the catalog knows all that the archive holds, since it is pruned from then on. */
void adoption_record(struct core *core, struct adoption *adoption, completion *done, void *owner);

void adoptions_tick(struct core *core);
