/*
 * A job's ledger as it concerns one node. Each checkpoint has what its index entry needs, its size
 * in ranks, its time, and that node's holding alone. So an excerpt does not grow with the number of
 * nodes, and cannot say where to fetch a part.
 */
#pragma once

#include "daemon/base/ids.h"
#include "daemon/base/nodes.h"
#include "daemon/model/ledger.h"
#include "daemon/model/message.h"

enum {
    /* While one of so many is up, a node can tell the job's maintainer from its excerpt. */
    EXCERPT_FIRST_HOLDERS = 8
};

/* All zeros is none. */
struct excerpt {
    struct ledger ledger;
    struct nodes first_holders; /* of the whole ledger */
};

/* What one swap has done to a ledger. */
struct ledger_change {
    int64_t since_revision;
    uint64_t since_sequence;
    struct ids ids; /* put or deleted */
};

/* A message that borrows from a ledger, and is addressed to one node after another. */
struct excerpt_draft {
    Pb__Excerpt message;
    struct excerpt_entry *entries;
};

/* With only that change, or whole if it is NULL. */
struct excerpt_draft excerpt_draft_make(const struct ledger *ledger,
                                        const struct ledger_change *change);
Pb__Excerpt *excerpt_draft_address(struct excerpt_draft *draft, uint64_t node);
void excerpt_draft_clear(struct excerpt_draft *draft);

/* Whether the job has come further in that record and revision. */
bool excerpt_is_behind(const struct excerpt *excerpt, uint64_t catalog, const Pb__JobRecord *record,
                       int64_t revision);
/* Whether it is of that very state. */
bool excerpt_is_at(const struct excerpt *excerpt, uint64_t catalog, const Pb__JobRecord *record,
                   int64_t revision);
/* False for a change that starts from another state. */
bool excerpt_can_apply(const struct excerpt *excerpt, const Pb__Excerpt *message);
void excerpt_apply(struct excerpt *excerpt, const Pb__Excerpt *message);
void excerpt_clear(struct excerpt *excerpt);
