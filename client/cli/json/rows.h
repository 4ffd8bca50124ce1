/* Arrays of JSON objects. A NULL array is empty, and a row that is returned is borrowed. */
#pragma once

#include <jansson.h>

/* `compare` is as for qsort(), on pointers to json_t. Without memory the order stays as it is. */
void rows_sort(json_t *rows, int (*compare)(const void *, const void *));
/* For jobs: by owner, and then by name, with run-9 before run-10. */
int rows_compare_names(const void *left, const void *right);

/* NULL if there is none. */
static inline json_t *rows_last(const json_t *rows)
{
    return json_array_get(rows, json_array_size(rows) - 1);
}

/* The last whose field has that text, or NULL. */
json_t *rows_find(const json_t *rows, const char *key, const char *text);
