#include "daemon/base/map.h"

#include <stdlib.h>
#include <string.h>

#include "common/checksum.h"
#include "daemon/base/memory.h"

#define HASH_FUNCTION(key, size, hash) ((hash) = (unsigned)XXH3_64bits(key, size))
#define uthash_fatal(message) abort() /* out of memory */
#include <uthash.h>

struct map_entry {
    UT_hash_handle hh;
    void *value;
    char key[];
};

/* NOLINTBEGIN(readability-function-*,clang-analyzer-*): these count uthash's macros as our code */
static struct map_entry *find(const struct map *map, const void *key, size_t size)
{
    struct map_entry *entry;
    HASH_FIND(hh, map->entries, key, size, entry);
    return entry;
}

static struct map_entry *insert(struct map *map, const void *key, size_t size)
{
    struct map_entry *entry = memory_zeroed(1, sizeof *entry + size);
    memcpy(entry->key, key, size);
    HASH_ADD_KEYPTR(hh, map->entries, entry->key, size, entry);
    return entry;
}

static void erase(struct map *map, struct map_entry *entry)
{
    HASH_DEL(map->entries, entry);
    free(entry);
}

void map_clear(struct map *map)
{
    while (map->entries)
        erase(map, map->entries);
}
/* NOLINTEND(readability-function-*,clang-analyzer-*) */

void *map_get(const struct map *map, const void *key, size_t size)
{
    const struct map_entry *entry = find(map, key, size);
    return entry ? entry->value : NULL;
}

void map_put(struct map *map, const void *key, size_t size, void *value)
{
    struct map_entry *entry = find(map, key, size);
    (entry ? entry : insert(map, key, size))->value = value;
}

void map_remove(struct map *map, const void *key, size_t size)
{
    struct map_entry *entry = find(map, key, size);
    if (entry)
        erase(map, entry);
}

void *map_get_number(const struct map *map, uint64_t key)
{
    return map_get(map, &key, sizeof key);
}

void map_put_number(struct map *map, uint64_t key, void *value)
{
    map_put(map, &key, sizeof key, value);
}

void map_remove_number(struct map *map, uint64_t key)
{
    map_remove(map, &key, sizeof key);
}

void multimap_add(struct multimap *map, const void *key, size_t size, struct list *link)
{
    struct list *links = map_get(&map->lists, key, size);
    if (!links) {
        links = memory_new(struct list);
        list_init(links);
        map_put(&map->lists, key, size, links);
    }
    list_append(links, link);
}

void multimap_remove(struct multimap *map, const void *key, size_t size, struct list *link)
{
    struct list *links = map_get(&map->lists, key, size);
    list_remove(link);
    if (list_is_empty(links)) {
        map_remove(&map->lists, key, size);
        free(links);
    }
}

const struct list *multimap_find(const struct multimap *map, const void *key, size_t size)
{
    static struct list none = {&none, &none};
    const struct list *links = map_get(&map->lists, key, size);
    return links ? links : &none;
}
