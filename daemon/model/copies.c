#include "daemon/model/copies.h"

#include <stdlib.h>

#include "common/scope.h"

void copies_add(struct copies *copies, uint64_t node, const uint32_t *parts, size_t count)
{
    for (size_t i = 0; i < count; i++)
        array_append(copies->items, copies->count, ((struct copy){parts[i], node}));
}

void copies_add_holdings(struct copies *copies, Pb__Holding *const *holdings, size_t count)
{
    for (size_t i = 0; i < count; i++)
        copies_add(copies, holdings[i]->node, holdings[i]->parts, holdings[i]->n_parts);
}

static int compare_by_part(const void *left, const void *right)
{
    const struct copy *a = left;
    const struct copy *b = right;
    return a->part != b->part ? COMPARE(a->part, b->part) : COMPARE(a->node, b->node);
}

static int compare_by_node(const void *left, const void *right)
{
    const struct copy *a = left;
    const struct copy *b = right;
    return a->node != b->node ? COMPARE(a->node, b->node) : COMPARE(a->part, b->part);
}

void copies_sort(struct copies *copies)
{
    if (copies->count == 0)
        return;
    qsort(copies->items, copies->count, sizeof(struct copy), compare_by_part);
    size_t distinct = 1;
    for (size_t i = 1; i < copies->count; i++)
        if (compare_by_part(&copies->items[i], &copies->items[distinct - 1]) != 0)
            copies->items[distinct++] = copies->items[i];
    copies->count = distinct;
}

struct copies copies_of(const Pb__CommitRecord *commit)
{
    struct copies copies = {0};
    copies_add_holdings(&copies, commit->holdings, commit->n_holdings);
    copies_sort(&copies);
    return copies;
}

void copies_clear(struct copies *copies)
{
    free(copies->items);
    *copies = (struct copies){0};
}

struct copies copies_of_part(const struct copies *copies, uint32_t part)
{
    size_t first = 0;
    for (size_t beyond = copies->count; first < beyond;) {
        size_t middle = first + (beyond - first) / 2;
        if (copies->items[middle].part < part)
            first = middle + 1;
        else
            beyond = middle;
    }
    size_t count = 0;
    while (first + count < copies->count && copies->items[first + count].part == part)
        count++;
    return (struct copies){count ? &copies->items[first] : NULL, count};
}

void copies_put_in(const struct copies *copies, Pb__CommitRecord *commit)
{
    scoped_memory struct copy *sorted =
        memory_copy(copies->items, copies->count * sizeof(struct copy));
    qsort(sorted, copies->count, sizeof(struct copy), compare_by_node);
    commit->holdings = NULL;
    commit->n_holdings = 0;
    for (size_t i = 0; i < copies->count; i++) {
        if (i == 0 || sorted[i].node != sorted[i - 1].node)
            array_append(commit->holdings, commit->n_holdings,
                         message_copy(&(Pb__Holding)MESSAGE(holding, .node = sorted[i].node)));
        Pb__Holding *holding = commit->holdings[commit->n_holdings - 1];
        array_append(holding->parts, holding->n_parts, sorted[i].part);
    }
}

bool commit_has_part(const Pb__CommitRecord *commit, uint32_t part)
{
    return part / 8 < commit->parts.len && commit->parts.data[part / 8] & (1U << part % 8);
}

struct numbers commit_parts(const Pb__CommitRecord *commit)
{
    struct numbers parts = {0};
    for (uint32_t part = 0; part <= commit->checkpoint->world_size; part++)
        if (commit_has_part(commit, part))
            numbers_add(&parts, part);
    return parts;
}

uint32_t commit_fewest_copies(const Pb__CommitRecord *commit)
{
    SCOPED(copies_clear) struct copies copies = copies_of(commit);
    SCOPED(numbers_clear) struct numbers parts = commit_parts(commit);
    size_t fewest = commit->n_holdings;
    for (size_t i = 0; i < parts.count; i++) {
        size_t count = copies_of_part(&copies, parts.items[i]).count;
        fewest = count < fewest ? count : fewest;
    }
    return (uint32_t)fewest;
}

bool commit_is_fully_copied(const Pb__CommitRecord *commit)
{
    return commit->n_holdings >= commit->copies && commit_fewest_copies(commit) >= commit->copies;
}

const Pb__Holding *commit_holding(const Pb__CommitRecord *commit, uint64_t node)
{
    for (size_t i = 0; i < commit->n_holdings; i++)
        if (commit->holdings[i]->node == node)
            return commit->holdings[i];
    return NULL;
}

bool holding_has(const Pb__Holding *holding, uint32_t part)
{
    return holding && numbers_sorted_contain(holding->parts, holding->n_parts, part);
}
