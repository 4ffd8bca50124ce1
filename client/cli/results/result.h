/* Replies as JSON. These field names are public: docs/epochctl.md lists them. */
#pragma once

#include <jansson.h>
#include <time.h>

#include "client/lib/base/wire.h"

json_t *report_daemon(const pb_Welcome *welcome);
json_t *report_status(const pb_Welcome *welcome, const pb_Status *status);
/* The fields that a checkpoint has wherever it is. */
json_t *report_contents(const pb_Checkpoint *checkpoint);
/* `commit` is NULL if the job has finished instead. */
json_t *report_save(const char *job, const pb_Commit *commit);
/* For a name or a path, which need not be text. */
json_t *field_clean_text(const char *name);
/* Appends a row to the array, or adds it to the last item. Takes no notice of other replies. */
void reply_rows_add(json_t *rows, const pb_Reply *reply);
/* time() lags by up to a tick, which would make a view that wakes on the second stutter. */
time_t timestamp_now(void);
/* Reads back a time that a report has. */
time_t timestamp_parse(const json_t *value);
