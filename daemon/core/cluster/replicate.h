/* Has other nodes fetch parts, until each has as many copies as its commit asks for. */
#pragma once

#include "common/error.h"
#include "daemon/base/memory.h"
#include "daemon/base/nodes.h"
#include "daemon/core/state/state.h"
#include "daemon/model/copies.h"
#include "daemon/model/layout.h"
#include "daemon/model/message.h"

struct replication_result {
    struct copies copies; /* those that there were, and the new ones */
    size_t added;
    struct nodes asked;     /* all that may have fetched something */
    struct error shortfall; /* why some part still has too few */
};

typedef void replication_done(struct core *core, void *owner,
                              const struct replication_result *result);

/*
 * Copies on a node that is lost or draining do not count. `done` may be called at once. With
 * `is_strict`, it waits a while for nodes that are away before it settles for too few.
 */
void replicate_begin(struct core *core, const struct job *job, const Pb__CommitRecord *commit,
                     const struct numbers *parts, uint64_t bytes, bool is_strict, bool *progressed,
                     replication_done *done, void *owner);
void replications_tick(struct core *core);

/* Those of a part's copies that count. The caller clears the result. */
struct nodes replicate_counted_holders(const struct core *core, const struct copies *copies,
                                       uint32_t part);
/* Leaves out those on nodes that are gone, and those on draining nodes that are not needed. */
struct copies replicate_drop_spares(const struct core *core, const struct copies *copies,
                                    uint32_t wanted);
