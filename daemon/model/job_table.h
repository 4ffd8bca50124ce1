/* Finds the things of one job without a look at those of all the others. */
#pragma once

#include "daemon/base/list.h"
#include "daemon/base/map.h"
#include "daemon/model/layout.h"

/* All zeros is an empty one, and an empty one needs no freeing. */
struct job_table {
    struct multimap links;
};

void job_table_add(struct job_table *table, const struct job *job, struct list *link);
void job_table_remove(struct job_table *table, const struct job *job, struct list *link);
/* The job's links, oldest first, and perhaps none. The list is freed with the last of them. */
const struct list *job_table_find(const struct job_table *table, const struct job *job);
