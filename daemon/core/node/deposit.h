/* Stores this node's parts of one save, and has other nodes fetch their copies. */
#pragma once

#include "daemon/core/copies.h"
#include "daemon/core/state.h"

/* Where the bytes of a part are: in a taken directory, in a slot, or nowhere. */
struct source {
    struct layout_name taken;
    bool discard; /* the directory is not to be stored */
    const void *image;
    uint64_t bytes;
};

struct deposit;
typedef void deposit_callback(struct core *core, struct deposit *deposit);

struct deposit {
    /* Set by its owner. */
    const struct job *job;
    Pb__CommitRecord *commit;
    bool strict;    /* too few copies are a failure */
    bool abandoned; /* at any time: begin nothing more */
    bool *moved;
    deposit_callback *images_freed, *done;

    /* The result. */
    struct numbers parts;
    uint64_t bytes;
    struct copies copies;
    struct nodes copiers; /* all that may have fetched something */
    struct error error, shortfall;

    struct source *sources; /* of the parts, in their order */
    unsigned stage, pending;
};

/* Ignores a source that is nowhere. */
void deposit_add(struct deposit *deposit, uint32_t part, const struct source *source);
/* The callbacks may come before this returns. */
void deposit_begin(struct core *core, struct deposit *deposit);
bool deposit_is_busy(const struct deposit *deposit);
/* Frees its commit too. */
void deposit_clear(struct deposit *deposit);
