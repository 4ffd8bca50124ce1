/* Indexes lie outside the users' directories: a forged one could stop the whole cluster. */
#pragma once

#include "common/error.h"
#include "daemon/model/layout.h"
#include "daemon/model/message.h"
#include "daemon/model/task.h"
#include "daemon/store/store.h"

/* Gives the whole index, or NULL for one that is missing or damaged. */
bool store_read_index(const struct store *store, const struct job *job, Pb__JobIndex **index,
                      struct error *error);

/* Changes fail with Lost unless they follow the index that is there. */
bool store_write_index(const struct store *store, struct task *task, struct error *error);
