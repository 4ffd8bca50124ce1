/* Finds the things of one job without a look at those of all the others. */
#pragma once

#include "daemon/core/layout.h"
#include "daemon/core/list.h"

/* All zeros is an empty one, and an empty one needs no freeing. */
struct job_index {
    void *root;
};

void job_index_add(struct job_index *index, const struct job *job, struct list *link);
void job_index_remove(struct job_index *index, const struct job *job, struct list *link);
/* The job's links, oldest first, and perhaps none. The list is freed with the last of them. */
const struct list *job_index_find(const struct job_index *index, const struct job *job);
