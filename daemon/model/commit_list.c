#include "daemon/model/commit_list.h"

#include <stdlib.h>
#include <string.h>

#include "daemon/base/ids.h"
#include "daemon/base/memory.h"
#include "daemon/model/message.h"

/* Where the id is, or would go, from `first` on. */
static size_t place_of(const struct commit_list *list, size_t first, uint64_t id)
{
    for (size_t beyond = list->count; first < beyond;) {
        size_t middle = first + (beyond - first) / 2;
        if (list->commits[middle]->checkpoint->id < id)
            first = middle + 1;
        else
            beyond = middle;
    }
    return first;
}

static bool has_at(const struct commit_list *list, size_t place, uint64_t id)
{
    return place < list->count && list->commits[place]->checkpoint->id == id;
}

static void move(struct commit_list *list, size_t to, size_t from, size_t count)
{
    if (to != from)
        memmove(&list->commits[to], &list->commits[from], count * sizeof(Pb__CommitRecord *));
}

Pb__CommitRecord *commit_list_find(const struct commit_list *list, uint64_t id)
{
    size_t place = place_of(list, 0, id);
    return has_at(list, place, id) ? list->commits[place] : NULL;
}

void commit_list_insert(struct commit_list *list, Pb__CommitRecord *commit)
{
    size_t place = place_of(list, 0, commit->checkpoint->id);
    array_append(list->commits, list->count, commit);
    move(list, place + 1, place, list->count - 1 - place);
    list->commits[place] = commit;
}

void commit_list_remove(struct commit_list *list, const struct ids *ids)
{
    size_t kept = 0;
    size_t next = 0;
    for (size_t i = 0; i < ids->count; i++) {
        size_t place = place_of(list, next, ids->items[i]);
        if (!has_at(list, place, ids->items[i]))
            continue;
        move(list, kept, next, place - next);
        kept += place - next;
        next = place + 1;
    }
    move(list, kept, next, list->count - next);
    list->count -= next - kept;
}

void commit_list_clear(struct commit_list *list)
{
    free(list->commits);
    *list = (struct commit_list){0};
}
