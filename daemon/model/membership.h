/*
 * The nodes of the cluster, as the catalog has them, and whether they answer.
 *
 *   cluster/id          the catalog's identity
 *   cluster/open        exists once jobs may start
 *   cluster/archive     the label of its archive, if it has one
 *   cluster/generation  of that archive, when the catalog last read it; 0 if this is missing
 *   cluster/nodes/ID    a NodeRecord
 *   cluster/bell        is rewritten with each of the above: its revision is the membership's
 * version
 */
#pragma once

#include "common/error.h"
#include "daemon/base/map.h"
#include "daemon/model/archive_owner.h"
#include "daemon/model/message.h"
#include "daemon/model/query.h"

struct peer {
    Pb__NodeRecord *record;
    int64_t revision; /* of the record */
    bool has_changed; /* in the last load */
    size_t place_on_ring, place_in_domain;
    bool heard, down, probing;
    int64_t down_since_ms, probe_at_ms, probed_ms;
    bool lacks_archive;    /* as of its last reply */
    int64_t slow_until_ms; /* it has held up a save, and gets copies only for want of others */
};

struct membership {
    /* In a ring, on which neighbours are in different failure domains where they can be. */
    struct peer **ring;
    struct map by_id;
    size_t count;
    uint64_t catalog; /* its identity; 0 if it has none yet */
    bool open, has_archive;
    uint64_t archive_label; /* 0 until it is known */
    uint64_t archive_generation;
    struct error problem; /* why this may be out of date */
    int64_t version, archive_revision;
};

struct membership *membership_new(void);
void membership_free(struct membership *membership);

/* NULL if it has no such node. */
struct peer *membership_find(const struct membership *membership, uint64_t node);

/* A query whose rows membership_load() reads. */
struct query *membership_query(void);
/* Keeps what is known of the nodes that have not restarted. On failure it changes nothing. */
bool membership_load(struct membership *membership, const struct query *query, struct error *error);
/* A query that finds another revision than `version` once the membership has changed. */
struct query *membership_watch(const struct membership *membership, int64_t wait_ms);

/* Swaps that change the membership. */
struct query *membership_create(uint64_t catalog);
struct query *membership_open(const struct membership *membership);
/* NULL records that there is no archive. */
struct query *membership_record_archive(const struct membership *membership,
                                        const struct archive_id *archive);
struct query *membership_change(const struct membership *membership);
/* Unlike those, it does not mind changes to other nodes. */
struct query *membership_change_node(const struct membership *membership, const struct peer *peer);
void membership_put(struct query *swap, const Pb__NodeRecord *record);

/* Of the answer to membership_query(). */
bool membership_is_damaged(const struct query *query);
