/* What an export says of itself: the checkpoint's fields, and each file's size and checksum. */
#pragma once

#include <jansson.h>

#include "common/error.h"

#define RECEIPT_NAME "epochd.json"
#define RECEIPT_SHARDS "epochd-shards"

/* `contents` is from report_contents(), and `files` from a struct copying. */
bool receipt_write(const char *directory, const json_t *contents, json_t *files,
                   struct error *error);
bool receipt_is_in(const char *directory);
/* Gives an entry of entry.h, which also has the field "receipt". */
json_t *receipt_entry(const char *directory, const char *name, struct error *error);
bool receipt_check_copy(const json_t *receipt, const json_t *copied, struct error *error);
