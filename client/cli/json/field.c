#include "client/cli/json/field.h"

#include <limits.h>

#include "common/text.h"

void field_set_number(json_t *object, const char *key, uint64_t number)
{
    json_object_set_new(object, key, json_integer((json_int_t)number));
}

void field_set_text(json_t *object, const char *key, const char *text)
{
    json_object_set_new(object, key, text && *text ? json_string(text) : json_null());
}

json_t *field_clean_text(const char *name)
{
    char clean[PATH_MAX];
    text_copy(clean, sizeof clean, name);
    text_clean(clean);
    return json_string(clean);
}

void field_copy(json_t *object, const json_t *from, const char *key)
{
    json_object_set(object, key, json_object_get(from, key));
}

void field_set_flag(json_t *object, const char *key, bool flag)
{
    json_object_set_new(object, key, json_boolean(flag));
}

void field_set_optional(json_t *object, const char *key, bool present, int64_t number)
{
    json_object_set_new(object, key, present ? json_integer(number) : json_null());
}

json_t *field_get_or_add(json_t *object, const char *key, json_t *(*make)(void))
{
    if (!json_object_get(object, key))
        json_object_set_new_nocheck(object, key, make());
    return json_object_get(object, key);
}
