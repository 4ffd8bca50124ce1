/* Moves a worker's directories out of its reach, and checks them. */
#pragma once

#include "common/error.h"
#include "daemon/model/task.h"
#include "daemon/store/store.h"

bool store_take(const struct store *store, struct task *task, struct error *error);
