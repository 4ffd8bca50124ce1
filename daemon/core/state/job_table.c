#include "daemon/core/state/job_table.h"

#include <search.h>
#include <stdlib.h>

#include "daemon/base/memory.h"

struct group {
    struct job job; /* first, so that job_compare() takes a group for it */
    struct list links;
};

static struct group *find_group(const struct job_table *table, const struct job *job)
{
    struct group **found = tfind(job, &table->root, job_compare);
    return found ? *found : NULL;
}

void job_table_add(struct job_table *table, const struct job *job, struct list *link)
{
    struct group *group = find_group(table, job);
    if (!group) {
        group = memory_new(struct group);
        group->job = *job;
        list_init(&group->links);
        memory_require(tsearch(group, &table->root, job_compare));
    }
    list_append(&group->links, link);
}

void job_table_remove(struct job_table *table, const struct job *job, struct list *link)
{
    struct group *group = find_group(table, job);
    list_remove(link);
    if (list_is_empty(&group->links)) {
        tdelete(job, &table->root, job_compare);
        free(group);
    }
}

const struct list *job_table_find(const struct job_table *table, const struct job *job)
{
    static struct list none = {&none, &none};
    const struct group *group = find_group(table, job);
    return group ? &group->links : &none;
}
