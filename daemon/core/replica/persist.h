/* Stores this node's parts of one save, and has other nodes fetch their copies. */
#pragma once

#include "common/error.h"
#include "daemon/base/memory.h"
#include "daemon/base/nodes.h"
#include "daemon/core/state/fanout.h"
#include "daemon/core/state/state.h"
#include "daemon/model/copies.h"
#include "daemon/model/layout.h"
#include "daemon/model/message.h"

/* Where the bytes of a part are: in a taken directory, in a slot, or nowhere. */
struct source {
    struct layout_name taken;
    bool discard; /* the directory is not to be stored */
    const void *snapshot;
    uint64_t bytes;
};

struct persist;
typedef void persist_callback(struct core *core, struct persist *persist);

struct persist {
    /* Set by its owner. */
    const struct job *job;
    Pb__CommitRecord *commit;
    bool strict;    /* too few copies are a failure */
    bool abandoned; /* at any time: begin nothing more */
    bool *progressed;
    persist_callback *snapshots_freed, *done;

    /* The result. */
    struct numbers parts;
    uint64_t bytes;
    struct copies copies;
    struct nodes copiers; /* all that may have fetched something */
    struct error error, shortfall;

    struct source *sources; /* of the parts, in their order */
    unsigned phase;
    struct fanout work; /* of that phase */
};

/* Ignores a source that is nowhere. */
void persist_add(struct persist *persist, uint32_t part, const struct source *source);
/* The callbacks may come before this returns. */
void persist_begin(struct core *core, struct persist *persist);
bool persist_is_busy(const struct persist *persist);
/* Frees its commit too. */
void persist_clear(struct persist *persist);
