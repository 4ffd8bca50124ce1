/* Replies as JSON. These field names are public: docs/epochctl.md lists them. */
#pragma once

#include <jansson.h>

#include "client/lib/wire.h"

#define REPORT_TIME_FORMAT "%FT%TZ"

json_t *report_daemon(const pb_Welcome *welcome);
json_t *report_status(const pb_Welcome *welcome, const pb_Status *status);
json_t *report_job(const pb_JobRow *row);
json_t *report_node(const pb_NodeRow *row);
/* The fields that a checkpoint has wherever it is. */
json_t *report_contents(const pb_Checkpoint *checkpoint);
/* `commit` is NULL if the job has finished instead. */
json_t *report_save(const char *job, const pb_Commit *commit);
/* For a name or a path, which need not be text. */
json_t *report_name(const char *name);
/* Appends to the array, or extends its last item if the row continues that. */
void report_add_checkpoint(json_t *checkpoints, const pb_CheckpointRow *row);
