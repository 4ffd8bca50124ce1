#include "tests/fuzz/table.h"

#include <string.h>

#include "common/scope.h"

static const struct row *find(const struct table *table, const char *key)
{
    for (size_t i = 0; i < table->count; i++)
        if (strcmp(table->rows[i].key, key) == 0)
            return &table->rows[i];
    return NULL;
}

int64_t table_revision(const struct table *table, const char *key)
{
    const struct row *row = find(table, key);
    return row ? row->revision : REVISION_NONE;
}

static struct row make_row(const char *key, struct blob value, int64_t revision)
{
    value.data = memory_copy(value.data, value.size);
    return (struct row){memory_copy_text(key), value, revision};
}

static void apply(struct table *table, const struct edit *edit)
{
    size_t count = 0;
    for (size_t i = 0; i < table->count; i++) {
        struct row row = table->rows[i];
        if (edit_covers(edit, row.key)) {
            free(row.key);
            free(row.value.data);
        } else {
            table->rows[count++] = row;
        }
    }
    table->count = count;
    if (edit->kind != EDIT_PUT)
        return;
    table->rows = memory_require(reallocarray(table->rows, ++table->count, sizeof *table->rows));
    for (; count > 0 && strcmp(table->rows[count - 1].key, edit->key) > 0; count--)
        table->rows[count] = table->rows[count - 1];
    table->rows[count] = make_row(edit->key, edit->value, table->revision);
}

static bool has_identity(const struct table *table, uint64_t catalog)
{
    scoped_memory char *identity = query_identity(catalog);
    const struct row *row = find(table, IDENTITY_KEY);
    return row && row->value.size == strlen(identity) &&
           memcmp(row->value.data, identity, row->value.size) == 0;
}

void table_answer(struct table *table, struct query *query)
{
    if (query->catalog && !has_identity(table, query->catalog)) {
        query_refuse(query);
    } else if (query->kind != QUERY_SWAP) {
        struct edit range = {query->kind == QUERY_LIST ? EDIT_DELETE_PREFIX : EDIT_DELETE,
                             query->key};
        for (size_t i = 0; i < table->count; i++) {
            const struct row *row = &table->rows[i];
            if (edit_covers(&range, row->key) && query_wants_row(query, row->key))
                query_add_row(query, make_row(row->key, row->value, row->revision));
        }
    } else if (table_revision(table, query->key) != query->revision) {
        error_set(&query->error, ERROR_FENCED, "%s has changed in the catalog", query->key);
    } else {
        query->revision = ++table->revision;
        for (size_t i = 0; i < query->edit_count; i++)
            apply(table, &query->edits[i]);
    }
}

void table_clear(struct table *table)
{
    apply(table, &(struct edit){EDIT_DELETE_PREFIX, ""});
    free(table->rows);
    table->rows = NULL;
}
