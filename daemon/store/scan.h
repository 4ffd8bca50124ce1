/* Finding out what a store holds. */
#pragma once

#include "common/error.h"
#include "daemon/model/task.h"
#include "daemon/store/store.h"

/* Adds them to `scan`, without its index. */
bool store_list_checkpoints(const struct store *store, const struct job *job, struct scan *scan,
                            struct error *error);
bool store_scan(const struct store *store, struct task *task, struct error *error);
bool store_scan_job(const struct store *store, struct task *task, struct error *error);
bool store_inventory(const struct store *store, struct task *task, struct error *error);
