/*
 * What this node has of a part from another checkpoint, as a guess at a copy that it is fetching.
 * Nothing here is checked, and trouble with the older copy only means that there is no guess.
 */
#pragma once

#include "common/error.h"
#include "daemon/files/range.h"
#include "daemon/model/message.h"
#include "daemon/model/task.h"
#include "daemon/store/store.h"

struct older_copy;

/* Reads at most RANGES_PER_BATCH ranges of the new copy. */
typedef bool range_reader(void *context, const struct range *ranges, size_t count,
                          struct error *error);

/* Borrows the task and the new manifest. Gives NULL if there is nothing to guess from. */
struct older_copy *older_copy_open(const struct store *store, struct task *task,
                                   const Pb__Manifest *manifest);
/* Accepts NULL. */
void older_copy_close(struct older_copy *copy);

/* Finds out which stretches of the large files it has, and where. Fails only if `read` does. */
bool older_copy_align(struct older_copy *copy, range_reader *read, void *context,
                      struct error *error);
/* Fills the aligned buffer of a block, if it has a likely guess. Threads may call this at once. */
bool older_copy_guess(const struct older_copy *copy, const struct range *block);
