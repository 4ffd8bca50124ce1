/* The directories of each user, and who may enter them. */
#pragma once

#include "common/error.h"
#include "daemon/model/task.h"
#include "daemon/store/store.h"

/* Empties the work and temp directories of all users, and lets them in again after a copy. */
bool store_recover_users(const struct store *store, struct error *error);

bool store_prepare_user(const struct store *store, struct task *task, struct error *error);
