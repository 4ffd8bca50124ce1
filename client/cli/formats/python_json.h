/* JSON as Python writes it, with NaN and Infinity. */
#pragma once

#include <jansson.h>

#include "client/cli/formats/input.h"

/* It opens an object or an array, and ends before it has closed that. */
bool python_json_is_truncated(const struct input *input);
/*
 * NULL if it is missing or is not JSON. Every number is a real, and one that is not finite is an
 * empty array. `problem` may be NULL, and gets a line only if the file was meant to be JSON.
 */
json_t *python_json_read(const char *directory, const char *name, json_error_t *problem);
/* -1 unless the field is a whole number from 0 up. */
int64_t python_json_count(const json_t *object, const char *key);
