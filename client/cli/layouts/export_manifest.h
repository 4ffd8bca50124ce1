/* The layout of an export. Its manifest has the checkpoint's fields and each file's checksum. */
#pragma once

#include <jansson.h>

#include "common/error.h"

#define EXPORT_MANIFEST_NAME "epochd.json"
/* The directory within an export that has one for each rank's shard. */
#define EXPORT_SHARDS_NAME "epochd-shards"

/* `contents` is from checkpoint_json_describe(), and `files` from a struct copier. */
bool export_manifest_write(const char *directory, const json_t *contents, json_t *files,
                           struct error *error);
bool export_manifest_exists(const char *directory);
/* A new candidate, with the field "manifest". NULL if that cannot be read. */
json_t *export_manifest_candidate(const char *directory, const char *name, struct error *error);
/* Fails unless each file that it lists has been copied, with the same checksum. */
bool export_manifest_check_copy(const json_t *manifest, const json_t *copied, struct error *error);
