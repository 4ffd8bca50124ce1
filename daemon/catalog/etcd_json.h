/*
 * Keys, values and numbers as etcd's gateway writes them. `prefix` starts every key of a catalog.
 */
#pragma once

#include <jansson.h>

#include "daemon/base/memory.h"

enum key_form {
    THE_KEY,
    JUST_AFTER,
    AFTER_ALL_THAT_START_SO,
};

json_t *etcd_encode(const void *data, size_t size);
/* The result is followed by a NUL. */
struct blob etcd_decode(const json_t *value);
int64_t etcd_number_at(const json_t *object, const char *name);
int64_t etcd_revision_of(const json_t *reply);
json_t *etcd_encode_key(const char *prefix, const char *key, enum key_form form);
json_t *etcd_new_range(const char *prefix, const char *key, bool is_prefix);
/* The key of a row or an event, less the prefix. The caller frees it. */
char *etcd_decode_key(const char *prefix, const json_t *item);
