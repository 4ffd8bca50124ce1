/* Checkpoints, as new references. docs/epochctl.md lists these fields, which are public. */
#pragma once

#include <jansson.h>

#include "client/lib/base/wire.h"

/* The fields that a checkpoint has wherever it is, also in an export. */
json_t *checkpoint_json_describe(const pb_Checkpoint *checkpoint);
/* Those, and how it is stored. Its "nodes" are left empty, since they may take several rows. */
json_t *checkpoint_json_from_row(const pb_CheckpointRow *row);
/* Sets "id", "series", "epoch" and "step". They are null if `commit` is NULL. */
void checkpoint_json_set_commit(json_t *object, const pb_Commit *commit);
