/* Getting a part ready for a restore: in its slot, or else in the page cache. */
#pragma once

#include "common/error.h"
#include "daemon/model/task.h"
#include "daemon/store/store.h"

bool store_check_resident(const struct store *store, struct task *task, struct error *error);
bool store_rewrite_part(const struct store *store, struct task *task, struct error *error);
bool store_preload_part(const struct store *store, struct task *task, struct error *error);
bool store_measure_memory(const struct store *store, struct task *task, struct error *error);
