/* Removing what workers have written, and what will never be stored. */
#pragma once

#include "common/error.h"
#include "daemon/model/task.h"
#include "daemon/store/store.h"

bool store_remove_work(const struct store *store, struct task *task, struct error *error);
bool store_remove_temp(const struct store *store, struct task *task, struct error *error);
bool store_purge_work(const struct store *store, struct task *task, struct error *error);
