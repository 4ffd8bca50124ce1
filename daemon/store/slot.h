/* Shared memory for snapshots. */
#pragma once

#include "common/error.h"
#include "daemon/model/task.h"
#include "daemon/store/store.h"

bool store_map_slot(const struct store *store, struct task *task, struct error *error);
bool store_unmap_slot(const struct store *store, struct task *task, struct error *error);
