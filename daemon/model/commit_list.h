/* Checkpoints, oldest first. A list borrows them. All zeros is an empty one. */
#pragma once

#include "daemon/base/ids.h"
#include "daemon/model/message.h"

struct commit_list {
    Pb__CommitRecord **commits;
    size_t count;
};

/* NULL if it has none with that id. */
Pb__CommitRecord *commit_list_find(const struct commit_list *list, uint64_t id);
/* It must have none with the same id. */
void commit_list_insert(struct commit_list *list, Pb__CommitRecord *commit);
/* Skips the ids that it does not have. */
void commit_list_remove(struct commit_list *list, const struct ids *ids);
void commit_list_clear(struct commit_list *list);
