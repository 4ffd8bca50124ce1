/*
 * How much of each job each node holds, and has made fail, by the catalog. A census lists the
 * revisions of all jobs, and reads only those that have changed since the last, a few at a time.
 */
#pragma once

#include "common/error.h"
#include "daemon/base/list.h"
#include "daemon/core/state/fanout.h"
#include "daemon/core/state/state.h"

struct held_parts {
    uint64_t node;
    uint64_t all, good;   /* the second leaves out damaged and rejected checkpoints */
    uint32_t most_copies; /* that any of those good ones is to have */
};

struct blame {
    char *node;
    int64_t at_ms;
    uint32_t failures, repeats;
};

struct counted_job {
    char *key; /* of its record */
    int64_t revision;
    char *name;    /* NULL unless it was counted */
    char *problem; /* or NULL; why its rows make no sense */
    struct held_parts *holders;
    size_t holder_count;
    struct blame *blames;
    size_t blame_count;
};

struct census {
    uint64_t catalog;
    struct counted_job *jobs; /* by key */
    size_t count;

    /* The rest is its own. */
    struct list waiting, served; /* the second is empty unless it is under way */
    struct fanout reads;
    size_t next;
};

/*
 * Calls back once core->census has all changes that were made before this call, and never at once.
 * Sets `*progressed` on the way.
 */
void census_take(struct core *core, bool *progressed, completion *done, void *owner);
/* Accepts NULL. */
void census_free(struct census *census);
