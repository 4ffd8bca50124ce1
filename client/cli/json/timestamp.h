/* Times as results have them: ISO 8601, in UTC, to the second. */
#pragma once

#include <jansson.h>
#include <stdbool.h>
#include <stdint.h>
#include <time.h>

/* A new reference. */
json_t *timestamp_or_null(bool present, int64_t unix_ms);
/* 0 for anything else than a timestamp. */
time_t timestamp_parse(const json_t *value);
/* A date, with or without a time of day. It is in the local zone, unless it ends in Z. */
bool timestamp_read_typed(const char *text, time_t *seconds);
/* time() lags by up to a tick, which would make a view that wakes on the second stutter. */
time_t timestamp_now(void);
