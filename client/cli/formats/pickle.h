/*
 * The numbers, strings, tuples and dicts in a Python pickle of protocol 2 to 5. Nothing is run: any
 * other object is a dict of its attributes, and a list is empty.
 */
#pragma once

#include "client/cli/formats/input.h"
#include "common/scope.h"

#define scoped_pickle SCOPED(pickle_clear) struct pickle

struct pickle_value {
    enum {
        PICKLE_OTHER,
        PICKLE_NONE,
        PICKLE_NUMBER,
        PICKLE_TEXT,
    } kind;
    int64_t number; /* or the length of the text, which has no NUL */
    const char *text;
    const struct pickle_item *items;
};

/* A dict's come last first. A tuple's come in order, and have no key. */
struct pickle_item {
    const struct pickle_value *key, *value;
    const struct pickle_item *next;
};

struct pickle {
    const struct pickle_value *root; /* NULL unless all of it has been understood */
    bool is_truncated;
    const struct pickle_item *persistent_ids;

    uint8_t *bytes;
    struct pickle_value *values;
    struct pickle_item *items;
};

/* Takes ownership of the bytes, which may be NULL. All values live until pickle_clear(). */
struct pickle pickle_parse(void *bytes, uint64_t size);
struct pickle pickle_read(const struct input *input);
void pickle_clear(struct pickle *pickle);

/* These take NULL for a value that is missing. */
const struct pickle_value *pickle_get(const struct pickle_value *dict, const char *key);
const struct pickle_value *pickle_at(const struct pickle_value *tuple, size_t index);
const struct pickle_item *pickle_items(const struct pickle_value *value);
/* -1 unless it is a number from 0 up. */
int64_t pickle_count(const struct pickle_value *dict, const char *key);
/* False unless it is text that fits. */
bool pickle_copy_text(const struct pickle_value *value, char *to, size_t size);
