/* A catalog in memory. All zeros is an empty one. */
#pragma once

#include "daemon/model/query.h"

struct table {
    struct row *rows; /* sorted */
    size_t count;
    int64_t revision;
};

/* Answers a QUERY_WATCH at once. */
void table_answer(struct table *table, struct query *query);
int64_t table_revision(const struct table *table, const char *key);
/* Leaves it empty, and fit for use. */
void table_clear(struct table *table);
