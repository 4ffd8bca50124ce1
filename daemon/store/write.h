/* Stores a part that a worker on this node has handed over. */
#pragma once

#include "common/error.h"
#include "daemon/model/task.h"
#include "daemon/store/store.h"

bool store_share_part(const struct store *store, struct task *task, struct error *error);
bool store_write_part(const struct store *store, struct task *task, struct error *error);
