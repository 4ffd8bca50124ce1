/*
 * The nodes of the cluster, as the catalog has them, and whether they answer.
 *
 *   cluster/id          the catalog's identity
 *   cluster/open        exists once jobs may start
 *   cluster/archive     the label of its archive, if it has one
 *   cluster/nodes/ID    a NodeRecord
 *   cluster/bell        is rewritten with each of the above, so that one key can be watched
 *
 * Nobody polls a node that it has no business with. A node is taken to be up until a link to it
 * fails, and is then probed until it is back.
 */
#pragma once

#include "daemon/core/state.h"

struct peer {
    Pb__NodeRecord *record;
    int64_t revision; /* of the record */
    size_t index;     /* on the ring */
    size_t place_in_domain;
    bool heard, down, probing;
    int64_t down_since_ms, probe_at_ms;
};

struct roster {
    /* In a ring, on which neighbours are in different failure domains where they can be. */
    struct peer **ring;
    struct peer **by_id;
    size_t count;
    uint64_t catalog; /* its identity; 0 if it has none yet */
    bool open, has_archive;
    uint64_t archive_label; /* 0 until it is known */
    struct error trouble;   /* why this may be out of date */

    int64_t bell, archive_revision;
    bool begun, stale, busy, watching;
    int64_t retry_at_ms;

    /* For orphans.c. */
    struct {
        size_t gone; /* nodes, when it last began */
        bool busy;
        int64_t retry_at_ms;
    } search;
};

struct roster *roster_new(void);
void roster_free(struct roster *roster);
void roster_begin(struct core *core);
/* Reads the catalog if the roster is stale, and otherwise lets this node enrol. */
void roster_advance(struct core *core);
void roster_tick(struct core *core);

/* Swaps that change the roster. */
struct query *roster_create(uint64_t catalog);
struct query *roster_open(const struct roster *roster);
/* NULL records that there is no archive. */
struct query *roster_record_archive(const struct roster *roster, const uint64_t *label);
struct query *roster_change(const struct roster *roster);
/* Unlike those, it does not mind changes to other nodes. */
struct query *roster_change_node(const struct roster *roster, const struct peer *peer);
void roster_put(struct query *swap, const Pb__NodeRecord *record);

struct peer *roster_find(const struct core *core, uint64_t node);
const char *roster_name(const struct core *core, uint64_t node);
/* A node that is not in the roster may just have joined it, and so counts as active. */
Pb__NodeMode roster_mode(const struct core *core, uint64_t node);
/* Replaced or forgotten. It holds nothing, and its name may be another's by now. */
bool roster_is_gone(const struct core *core, uint64_t node);
bool roster_is_down(const struct core *core, uint64_t node);
/* Whether it is gone, or has been down for so long that its copies should be made again. */
bool roster_is_lost(const struct core *core, uint64_t node);
bool roster_is_volatile(const struct core *core, uint64_t node);
bool roster_takes_copies(const struct peer *peer);
size_t roster_count_takers(const struct core *core);

/* Probes the node unless we already know, and will learn of any change, whether it is up. */
void roster_keep_in_touch(struct core *core, uint64_t node);
void roster_hear(struct core *core, uint64_t node);
void roster_lose(struct core *core, uint64_t node, int64_t silent_ms);
