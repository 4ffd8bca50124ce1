/*
 * Fields of JSON objects. One that is missing, or whose object is NULL, reads as empty or as 0.
 * Text that is read still belongs to the object.
 */
#pragma once

#include <jansson.h>
#include <stdbool.h>
#include <stdint.h>
#include <string.h>

static inline const char *text_of(const json_t *object, const char *key)
{
    const char *text = json_string_value(json_object_get(object, key));
    return text ? text : "";
}

static inline json_int_t number_of(const json_t *object, const char *key)
{
    return json_integer_value(json_object_get(object, key));
}

static inline double real_of(const json_t *object, const char *key)
{
    return json_number_value(json_object_get(object, key));
}

static inline bool has_value(const json_t *object, const char *key)
{
    const json_t *value = json_object_get(object, key);
    return value && !json_is_null(value);
}

static inline bool is_true(const json_t *object, const char *key)
{
    return json_is_true(json_object_get(object, key));
}

static inline bool has_text(const json_t *object, const char *key, const char *text)
{
    return strcmp(text_of(object, key), text) == 0;
}

static inline const char *text_at(const json_t *array, size_t index)
{
    const char *text = json_string_value(json_array_get(array, index));
    return text ? text : "";
}

void field_set_number(json_t *object, const char *key, uint64_t number);
void field_set_flag(json_t *object, const char *key, bool flag);
void field_copy(json_t *object, const json_t *from, const char *key);
/* Sets null for text that is NULL or empty. */
void field_set_text(json_t *object, const char *key, const char *text);
/* Sets null unless the number is present. */
void field_set_optional(json_t *object, const char *key, bool present, int64_t number);
/* The same, for an optional member of a protobuf message. */
#define FIELD_SET_OPTIONAL(object, key, message, member)                                           \
    field_set_optional(object, key, (message)->has_##member, (int64_t)(message)->member)

/* The value of the field, which `make` gives if there is none yet. The object owns it. */
json_t *field_get_or_add(json_t *object, const char *key, json_t *(*make)(void));
/* A new string for a name or a path, whose bytes need not be printable UTF-8. */
json_t *field_clean_text(const char *name);
