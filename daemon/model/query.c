#include "daemon/model/query.h"

#include <assert.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

struct query *query_new(enum query_kind kind, uint64_t catalog, char *key)
{
    struct query *query = memory_new(struct query);
    query->kind = kind;
    query->catalog = catalog;
    query->key = key;
    return query;
}

void query_add_edit(struct query *query, struct edit edit)
{
    assert(query->edit_count < QUERY_MAX_EDITS);
    array_append(query->edits, query->edit_count, edit);
}

void query_add_row(struct query *query, struct row row)
{
    array_append(query->rows, query->row_count, row);
}

char *query_identity(uint64_t catalog)
{
    return memory_format("%" PRIu64, catalog);
}

void query_refuse(struct query *query)
{
    error_set(&query->error, ERROR_UNAVAILABLE,
              "the catalog was wiped or replaced, and has to be rebuilt");
}

void query_clear_rows(struct query *query)
{
    for (size_t i = 0; i < query->row_count; i++) {
        free(query->rows[i].key);
        free(query->rows[i].value.data);
    }
    free(query->rows);
    query->rows = NULL;
    query->row_count = 0;
}

void query_free(struct query *query)
{
    for (size_t i = 0; i < query->edit_count; i++) {
        free(query->edits[i].key);
        free(query->edits[i].value.data);
    }
    query_clear_rows(query);
    free(query->edits);
    free(query->key);
    free(query);
}

size_t key_prefix_length(const char *key, uint32_t components)
{
    size_t length = 0;
    for (uint32_t slashes = 0; key[length] && slashes < components; length++)
        slashes += key[length] == '/';
    return length;
}

bool query_wants_row(const struct query *query, const char *key)
{
    if (!query->group_depth || query->row_count == 0)
        return true;
    const char *last = query->rows[query->row_count - 1].key;
    return strncmp(key, last, key_prefix_length(last, query->group_depth)) != 0;
}

/* No UTF-8 has 0xff. */
char *query_key_after_group(const struct query *query)
{
    const char *last = query->rows[query->row_count - 1].key;
    return memory_format("%.*s\xff", (int)key_prefix_length(last, query->group_depth), last);
}

int64_t query_found_revision(const struct query *query)
{
    return query->row_count ? query->rows[0].revision : REVISION_NONE;
}

bool edit_covers(const struct edit *edit, const char *key)
{
    size_t length = strlen(edit->key);
    return strncmp(key, edit->key, length) == 0 &&
           (edit->kind == EDIT_DELETE_PREFIX || key[length] == '\0');
}

bool query_edits_key(const struct query *query, const char *key)
{
    for (size_t i = 0; i < query->edit_count; i++)
        if (edit_covers(&query->edits[i], key))
            return true;
    return false;
}
