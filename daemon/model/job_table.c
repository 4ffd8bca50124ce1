#include "daemon/model/job_table.h"

#include <assert.h>
#include <string.h>

/* A job's uid and key, which stand together at its start. */
static size_t key_size(const struct job *job)
{
    static_assert(offsetof(struct job, key) == sizeof job->uid, "no padding comes before the key");
    return sizeof job->uid + strlen(job->key.text);
}

void job_table_add(struct job_table *table, const struct job *job, struct list *link)
{
    multimap_add(&table->links, job, key_size(job), link);
}

void job_table_remove(struct job_table *table, const struct job *job, struct list *link)
{
    multimap_remove(&table->links, job, key_size(job), link);
}

const struct list *job_table_find(const struct job_table *table, const struct job *job)
{
    return multimap_find(&table->links, job, key_size(job));
}
