/* Performs the core's tasks on the archive, whatever its kind. */
#pragma once

#include "daemon/archive/backend.h"
#include "daemon/model/task.h"
#include "daemon/store/store.h"

/* `address` is "" if there is none. It and the store must outlive the archive. Touches nothing. */
void archive_init(struct archive *archive, const char *address, const struct store *store);
/* Blocks. Any number of threads may call it at once. */
void archive_perform(const struct archive *archive, struct task *task);
