/* How a rebuild makes what is at this node's archive path the catalog's archive. */
#pragma once

#include "common/error.h"
#include "daemon/core/state/state.h"
#include "daemon/model/task.h"

struct adoption {
    /* Set by its owner. */
    uint64_t catalog;
    bool accepts_new; /* an empty directory, another archive or none, in place of the recorded */
    void (*done)(struct core *core, void *owner, const struct error *error);
    void *owner;

    /* From adoption_inspect(). */
    struct archive_id found;
    bool is_a_change; /* so what the catalog lists as archived need not be there */
};

/* Changes nothing. Both may call `done` at once. */
void adoption_inspect(struct core *core, struct adoption *adoption);
/* Only once the catalog knows all that the archive holds, since it is pruned from then on. */
void adoption_complete(struct core *core, struct adoption *adoption);
