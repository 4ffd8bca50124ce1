/* What an export says of itself: the checkpoint's fields, and each file's size and checksum. */
#pragma once

#include <jansson.h>

#include "common/error.h"

#define EXPORT_MANIFEST_NAME "epochd.json"
#define EXPORT_SHARDS_NAME "epochd-shards"

/* `contents` is from report_contents(), and `files` from a struct copying. */
bool export_manifest_write(const char *directory, const json_t *contents, json_t *files,
                           struct error *error);
bool export_manifest_exists(const char *directory);
/* Gives an entry of entry.h, which also has the field "manifest". */
json_t *export_manifest_candidate(const char *directory, const char *name, struct error *error);
bool export_manifest_check_copy(const json_t *manifest, const json_t *copied, struct error *error);
