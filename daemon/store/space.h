/* Free space, and what workers are writing, which nothing but a walk can tell. */
#pragma once

#include "common/error.h"
#include "daemon/model/task.h"
#include "daemon/store/store.h"

/* Whether the task's reserve would still be free after this many more bytes. */
bool store_check_reserve(const struct store *store, const struct task *task, uint64_t bytes,
                         struct error *error);

bool store_measure_disk(const struct store *store, struct task *task, struct error *error);

bool store_measure_space(const struct store *store, struct disk_space *space, struct error *error);
