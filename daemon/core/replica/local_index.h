/*
 * This node's excerpt of a job's ledger, and how the index on its disk follows that. Mostly it
 * writes only what has changed, and removes only what those changes drop. Once they are one in
 * `entries_per_change` of the checkpoints, it lists the job's directories and writes the whole
 * index. So on average a change costs the same however many there are.
 */
#pragma once

#include "daemon/base/ids.h"
#include "daemon/core/replica/gc.h"
#include "daemon/core/state/state.h"
#include "daemon/model/excerpt.h"
#include "daemon/model/layout.h"
#include "daemon/model/ledger.h"
#include "daemon/model/message.h"
#include "daemon/model/task.h"

/* All zeros knows nothing. */
struct local_index {
    struct excerpt excerpt;
    bool is_due; /* the store has yet to follow the excerpt */

    uint64_t base;       /* the sequence of the whole index that was written from it, or 0 */
    struct ids changed;  /* checkpoints, since then */
    size_t change_count; /* the same with repeats, and with changes to the record alone */
    struct scan unseen;  /* the changed ones that the store has yet to follow, unsorted */
};

/* Only if excerpt_can_apply(). */
void local_index_apply(struct local_index *index, const Pb__Excerpt *message);
/* Makes the excerpt that of this ledger. */
void local_index_take(struct local_index *index, const struct ledger *ledger, uint64_t node);
/* Makes it due, with a listing of the store. */
void local_index_start_over(struct local_index *index);

/* Begins a gc, whose result has to go to local_index_collected(). */
void local_index_collect(struct core *core, struct local_index *index, const struct job *job,
                         bool *progressed, gc_done *done, void *owner);
void local_index_collected(struct local_index *index, const struct gc_result *result);
void local_index_clear(struct local_index *index);
