/*
 * The numbers, strings, tuples and dicts in a Python pickle of protocol 2 to 5. Nothing is run: any
 * other object is a dict of its attributes, and a list is empty.
 */
#pragma once

#include "client/cli/formats/input.h"

#define scoped_pickle SCOPED(pickle_clear) struct pickle

struct pickled {
    enum {
        PICKLED_OTHER,
        PICKLED_NONE,
        PICKLED_NUMBER,
        PICKLED_TEXT,
    } kind;
    int64_t number; /* or the length of the text, which has no NUL */
    const char *text;
    const struct pickled_item *items;
};

/* A dict's come last first. A tuple's come in order, and have no key. */
struct pickled_item {
    const struct pickled *key, *value;
    const struct pickled_item *next;
};

struct pickle {
    const struct pickled *root; /* NULL unless all of it has been understood */
    bool is_truncated;
    const struct pickled_item *persistent_ids;

    uint8_t *bytes;
    struct pickled *values;
    struct pickled_item *items;
};

/* Takes the bytes, which may be NULL. */
struct pickle pickle_parse(void *bytes, uint64_t size);
struct pickle pickle_read(const struct input *input);
void pickle_clear(struct pickle *pickle);

/* These take NULL for a value that is missing. */
const struct pickled *pickle_get(const struct pickled *dict, const char *key);
const struct pickled *pickle_at(const struct pickled *tuple, size_t index);
const struct pickled_item *pickle_items(const struct pickled *value);
/* -1 unless it is a number from 0 up. */
int64_t pickle_count(const struct pickled *dict, const char *key);
/* False unless it is text that fits. */
bool pickle_copy_text(const struct pickled *value, char *to, size_t size);
