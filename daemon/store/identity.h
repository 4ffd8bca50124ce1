/* Which node a store is, and which catalog it belongs to. */
#pragma once

#include "common/error.h"
#include "daemon/model/task.h"
#include "daemon/store/store.h"

/* Reads the store's format and identity, or gives a new store both. Repairs a damaged identity. */
bool store_identify(struct store *store, struct error *error);
bool store_bind(const struct store *store, struct task *task, struct error *error);

bool store_take_new_identity(const struct store *store, struct task *task, struct error *error);
