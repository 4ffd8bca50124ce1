/* Which node holds which part of a checkpoint. */
#pragma once

#include "daemon/base/memory.h"
#include "daemon/model/message.h"

struct copy {
    uint32_t part;
    uint64_t node;
};

/* The holdings of a commit, by part, for counting and changing. */
struct copies {
    struct copy *items;
    size_t count;
};

struct copies copies_of(const Pb__CommitRecord *commit);
/* After these two, call copies_sort() before anything else. */
void copies_add(struct copies *copies, uint64_t node, const uint32_t *parts, size_t count);
void copies_add_holdings(struct copies *copies, Pb__Holding *const *holdings, size_t count);
void copies_sort(struct copies *copies);
void copies_clear(struct copies *copies);

/* A view, which is not to be cleared. */
struct copies copies_of_part(const struct copies *copies, uint32_t part);
/* Gives the commit new holdings, for messages_free(). It does not free the old ones. */
void copies_put_in(const struct copies *copies, Pb__CommitRecord *commit);

/* False for a part with no files, which no node holds. */
bool commit_has_part(const Pb__CommitRecord *commit, uint32_t part);
struct numbers commit_parts(const Pb__CommitRecord *commit);
uint32_t commit_fewest_copies(const Pb__CommitRecord *commit);
bool commit_is_fully_copied(const Pb__CommitRecord *commit);
const Pb__Holding *commit_holding(const Pb__CommitRecord *commit, uint64_t node);
/* Accepts NULL. */
bool holding_has(const Pb__Holding *holding, uint32_t part);
