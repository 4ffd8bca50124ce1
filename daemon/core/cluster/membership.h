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

#include "daemon/core/state/state.h"
#include "daemon/model/message.h"
#include "daemon/model/query.h"

struct peer {
    Pb__NodeRecord *record;
    int64_t revision;     /* of the record */
    size_t place_on_ring; /* on the ring */
    size_t place_in_domain;
    bool heard, down, probing;
    int64_t down_since_ms, probe_at_ms;
};

struct membership {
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

struct membership *membership_new(void);
void membership_free(struct membership *membership);
void membership_begin(struct core *core);
/* Reads the catalog if the membership is stale, and otherwise lets this node enrol. */
void membership_advance(struct core *core);
void membership_tick(struct core *core);

/* Swaps that change the membership. */
struct query *membership_create(uint64_t catalog);
struct query *membership_open(const struct membership *membership);
/* NULL records that there is no archive. */
struct query *membership_record_archive(const struct membership *membership, const uint64_t *label);
struct query *membership_change(const struct membership *membership);
/* Unlike those, it does not mind changes to other nodes. */
struct query *membership_change_node(const struct membership *membership, const struct peer *peer);
void membership_put(struct query *swap, const Pb__NodeRecord *record);

struct peer *membership_find(const struct core *core, uint64_t node);
const char *membership_name(const struct core *core, uint64_t node);
/* A node that is not in the membership may just have joined it, and so counts as active. */
Pb__NodeMode membership_mode(const struct core *core, uint64_t node);
/* Replaced or forgotten. It holds nothing, and its name may be another's by now. */
bool membership_is_gone(const struct core *core, uint64_t node);
bool membership_is_down(const struct core *core, uint64_t node);
/* Whether it is gone, or has been down for so long that its copies should be made again. */
bool membership_is_lost(const struct core *core, uint64_t node);
bool membership_is_volatile(const struct core *core, uint64_t node);
bool membership_takes_copies(const struct peer *peer);
size_t membership_count_eligible(const struct core *core);

/* Probes the node unless we already know, and will learn of any change, whether it is up. */
void membership_keep_in_touch(struct core *core, uint64_t node);
void liveness_note_message(struct core *core, uint64_t node);
void membership_lose(struct core *core, uint64_t node, int64_t silent_ms);
