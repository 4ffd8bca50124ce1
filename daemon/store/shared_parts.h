/* Parts that other nodes may fetch while they are being written here. Any thread may call these. */
#pragma once

#include "common/error.h"
#include "daemon/model/message.h"
#include "daemon/model/task.h"
#include "daemon/store/store.h"

struct shared_parts *shared_parts_new(void);
/* Accepts NULL. */
void shared_parts_free(struct shared_parts *parts);

/* Shares the task's part, and its snapshot if it is one. Takes over the manifest. */
void shared_parts_add(struct shared_parts *parts, const struct task *task, Pb__Manifest *manifest);
/* Gives NULL if the task's part is not shared. The caller frees it. */
Pb__Manifest *shared_parts_copy_manifest(struct shared_parts *parts, const struct task *task);

/*
 * Gives the memory of the task's part, if that is a shared snapshot of this size, or else NULL.
 * Nothing is shared or unshared until it is returned, so do not block meanwhile.
 */
const uint8_t *shared_parts_borrow(struct shared_parts *parts, const struct task *task,
                                   uint64_t bytes);
void shared_parts_return(struct shared_parts *parts);

bool store_unshare_parts(const struct store *store, struct task *task, struct error *error);
