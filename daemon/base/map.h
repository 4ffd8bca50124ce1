/*
 * Hash maps, which copy their keys and borrow their values. All zeros is an empty map, and an
 * empty one needs no freeing. They cannot be iterated, so no result depends on a hash.
 */
#pragma once

#include <stddef.h>
#include <stdint.h>

#include "daemon/base/list.h"

struct map {
    struct map_entry *entries;
};

/* NULL if the key is not there. */
void *map_get(const struct map *map, const void *key, size_t size);
/* Replaces any value that the key has. `value` is not NULL. */
void map_put(struct map *map, const void *key, size_t size, void *value);
/* Accepts a key that is not there. */
void map_remove(struct map *map, const void *key, size_t size);
void map_clear(struct map *map);

/* The same, for keys that are numbers. */
void *map_get_number(const struct map *map, uint64_t key);
void map_put_number(struct map *map, uint64_t key, void *value);
void map_remove_number(struct map *map, uint64_t key);

/* Many items under one key, each with a link of its own. */
struct multimap {
    struct map lists;
};

void multimap_add(struct multimap *map, const void *key, size_t size, struct list *link);
void multimap_remove(struct multimap *map, const void *key, size_t size, struct list *link);
/* The key's links, oldest first, and perhaps none. The list is freed with the last of them. */
const struct list *multimap_find(const struct multimap *map, const void *key, size_t size);
