/* How safe a job is: what would it have to resume from, if it failed now? */
#pragma once

#include <jansson.h>

#include "client/lib/base/wire.h"

enum safety {
    SAFETY_FINISHED,
    SAFETY_LOST,
    SAFETY_UNREACHABLE,
    SAFETY_FAILING,
    SAFETY_CRASH_LOOP,
    SAFETY_STALE,
    SAFETY_UNSAVED,
    SAFETY_VOLATILE,
    SAFETY_DEGRADED,
    SAFETY_ONE_COPY,
    SAFETY_SAFE,
};

/* How long it has been running, or trying to, since its checkpoint. */
int64_t safety_unsaved_seconds(const pb_JobRow *row);
enum safety safety_of_row(const pb_JobRow *row);
/* The public word for it, which docs/epochctl.md lists. */
const char *safety_name(enum safety safety);
/* Reads back the field "safety" of a job's result. */
enum safety safety_of_job(const json_t *job);
