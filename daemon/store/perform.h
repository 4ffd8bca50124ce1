/* Performs the core's tasks on this node's store. */
#pragma once

#include "daemon/model/task.h"
#include "daemon/store/store.h"

/* Blocks. Any number of threads may call it at once. Not for a fetch or a task on the archive. */
void store_perform(const struct store *store, struct task *task);
