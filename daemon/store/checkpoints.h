/* Making and removing the directory of a checkpoint. */
#pragma once

#include "common/error.h"
#include "common/scope.h"
#include "daemon/model/task.h"
#include "daemon/store/store.h"

/* The directory of a task's checkpoint, which this makes if need be, and those above it. */
struct place {
    int jobs, job, directory;
};

#define scoped_place SCOPED(place_close) struct place

/* Close it even on failure. */
bool place_open(struct place *place, const struct store *store, struct task *task,
                struct error *error);
bool place_sync(const struct place *place, struct error *error);
void place_close(struct place *place);

bool store_remove_checkpoint(const struct store *store, struct task *task, struct error *error);
