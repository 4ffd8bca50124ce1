#include "daemon/core/cluster/membership.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "common/scope.h"
#include "common/text.h"
#include "daemon/base/memory.h"
#include "daemon/core/cluster/registration.h"
#include "daemon/core/cluster/rpc.h"
#include "daemon/core/replica/local_job.h"

#define PREFIX "cluster/"
#define OPEN_KEY PREFIX "open"
#define ARCHIVE_KEY PREFIX "archive"
#define BELL_KEY PREFIX "bell"
#define NODE_PREFIX PREFIX "nodes/"

struct membership *membership_new(void)
{
    struct membership *membership = memory_new(struct membership);
    error_set(&membership->trouble, ERROR_UNAVAILABLE, "the catalog has not answered yet");
    return membership;
}

static void free_peers(struct membership *membership)
{
    for (size_t i = 0; i < membership->count; i++) {
        message_free(membership->ring[i]->record);
        free(membership->ring[i]);
    }
    free(membership->ring);
    free(membership->by_id);
}

void membership_free(struct membership *membership)
{
    free_peers(membership);
    free(membership);
}

static const struct peer *peer_at(const void *item)
{
    return *(struct peer *const *)item;
}

static int compare_ids(const void *a, const void *b)
{
    return COMPARE(peer_at(a)->record->node, peer_at(b)->record->node);
}

static int compare_with_id(const void *node, const void *item)
{
    return COMPARE(*(const uint64_t *)node, peer_at(item)->record->node);
}

static int compare_places(const void *left, const void *right)
{
    const struct peer *a = peer_at(left);
    const struct peer *b = peer_at(right);
    int order = COMPARE(a->place_in_domain, b->place_in_domain);
    order = order ? order : strcmp(a->record->domain, b->record->domain);
    order = order ? order : strcmp(a->record->name, b->record->name);
    return order ? order : compare_ids(left, right);
}

static void arrange(struct membership *membership)
{
    struct peer **ring = membership->ring;
    membership->by_id = memory_copy(ring, membership->count * sizeof(struct peer *));
    if (membership->count == 0)
        return;
    qsort(membership->by_id, membership->count, sizeof(struct peer *), compare_ids);
    /* With all places still 0, this sorts by domain. */
    qsort(ring, membership->count, sizeof(struct peer *), compare_places);
    for (size_t i = 1; i < membership->count; i++)
        if (strcmp(ring[i]->record->domain, ring[i - 1]->record->domain) == 0)
            ring[i]->place_in_domain =
                ring[i - 1]->place_in_domain + (ring[i - 1]->record->mode != PB__NODE_MODE__GONE);
    qsort(ring, membership->count, sizeof(struct peer *), compare_places);
    for (size_t i = 0; i < membership->count; i++)
        ring[i]->place_on_ring = i;
}

static char *key_of_node(uint64_t node)
{
    return memory_format(NODE_PREFIX "%" PRIu64, node);
}

static bool read_node(const struct core *core, struct membership *fresh, const struct row *row,
                      struct error *error)
{
    Pb__NodeRecord *record = message_unseal(&pb__node_record__descriptor, row->value, error);
    if (!record)
        return fail(error, ERROR_UNAVAILABLE, "cannot read %s in the catalog: %s", row->key,
                    error->text);
    /* Keys have no checksum, and no swap on this node's record could ever succeed. */
    scoped_memory char *key = key_of_node(record->node);
    if (strcmp(key, row->key) != 0) {
        message_free(record);
        return fail(error, ERROR_UNAVAILABLE, "the catalog is damaged: %s has become %s", key,
                    row->key);
    }
    struct peer *peer = memory_new(struct peer);
    const struct peer *known = membership_find(core, record->node);
    if (known && known->record->started_ms == record->started_ms)
        *peer = *known;
    peer->record = record;
    peer->revision = row->revision;
    peer->place_in_domain = 0;
    array_append(fresh->ring, fresh->count, peer);
    return true;
}

static bool read_number(const struct row *row, uint64_t *number, struct error *error)
{
    char digits[32];
    text_format(digits, sizeof digits, "%.*s", (int)row->value.size, (char *)row->value.data);
    return text_to_number(digits, UINT64_MAX, number) ||
           fail(error, ERROR_UNAVAILABLE, "%s in the catalog is damaged", row->key);
}

static bool read_row(const struct core *core, struct membership *fresh, const struct row *row,
                     struct error *error)
{
    if (strcmp(row->key, IDENTITY_KEY) == 0)
        return read_number(row, &fresh->catalog, error);
    /* A damaged label is as good as one that is not known yet, and is replaced. */
    if (strcmp(row->key, ARCHIVE_KEY) == 0) {
        fresh->has_archive = true;
        fresh->archive_revision = row->revision;
        if (!read_number(row, &fresh->archive_label, &(struct error){0}))
            fresh->archive_label = 0;
    }
    if (strcmp(row->key, BELL_KEY) == 0)
        fresh->bell = row->revision;
    fresh->open |= strcmp(row->key, OPEN_KEY) == 0;
    return !text_after(NODE_PREFIX, row->key) || read_node(core, fresh, row, error);
}

static void note_trouble(struct core *core, const struct error *error)
{
    struct membership *membership = core->membership;
    if (strcmp(membership->trouble.text, error->text) != 0 && !core->stopping)
        emit_log(core, LOG_WARNING, NULL, "%s", error->text);
    membership->trouble = *error;
    membership->stale = true;
    membership->retry_at_ms = core->now.steady_ms + TICK_MS;
    registration_announce_ready(core);
}

static void listed(struct core *core, struct query *query)
{
    struct membership *membership = core->membership;
    struct membership fresh = {
        .begun = true, .stale = membership->stale, .watching = membership->watching};
    bool sound = !query->error.code;
    for (size_t i = 0; sound && i < query->row_count; i++)
        sound = read_row(core, &fresh, &query->rows[i], &query->error);
    membership->busy = false;
    if (!sound) {
        free_peers(&fresh);
        note_trouble(core, &query->error);
        return;
    }
    arrange(&fresh);
    fresh.search = membership->search;
    free_peers(membership);
    *membership = fresh;
    local_jobs_reconcile_soon(core);
    membership_advance(core);
}

static void bell_watched(struct core *core, struct query *query)
{
    struct membership *membership = core->membership;
    membership->watching = false;
    if (query->error.code)
        membership->retry_at_ms = core->now.steady_ms + TICK_MS;
    membership->stale |= query->error.code || query_found_revision(query) != membership->bell;
    membership_advance(core);
}

static void swapped(struct core *core, struct query *query)
{
    core->membership->busy = false;
    core->membership->stale = true;
    if (query->error.code && query->error.code != ERROR_FENCED)
        note_trouble(core, &query->error);
    membership_advance(core);
}

void membership_begin(struct core *core)
{
    core->membership->begun = core->membership->stale = true;
    membership_advance(core);
}

void membership_advance(struct core *core)
{
    struct membership *membership = core->membership;
    if (membership->busy || core->stopping || !membership->begun)
        return;
    if (membership->stale) {
        if (core->now.steady_ms < membership->retry_at_ms)
            return;
        membership->stale = false;
        membership->busy = true;
        emit_query(core, query_new(QUERY_LIST, 0, memory_copy_text(PREFIX)), listed, NULL);
        return;
    }
    struct query *query = registration_advance(core);
    if (query) {
        membership->busy = true;
        emit_query(core, query, swapped, NULL);
    } else if (!membership->watching) {
        membership->watching = true;
        query = query_new(QUERY_WATCH, membership->catalog, memory_copy_text(BELL_KEY));
        query->revision = membership->bell;
        query->wait_ms = core->settings.failure_timeout_ms;
        emit_query(core, query, bell_watched, NULL);
    }
}

static void put_text(struct query *swap, const char *key, char *text)
{
    query_add_edit(swap, (struct edit){.kind = EDIT_PUT,
                                       .key = memory_copy_text(key),
                                       .value = {(uint8_t *)text, strlen(text)}});
}

static struct query *new_swap(uint64_t catalog, const char *key, int64_t revision)
{
    struct query *swap = query_new(QUERY_SWAP, catalog, memory_copy_text(key));
    swap->revision = revision;
    put_text(swap, BELL_KEY, memory_copy_text("1"));
    return swap;
}

struct query *membership_create(uint64_t catalog)
{
    struct query *swap = new_swap(0, IDENTITY_KEY, REVISION_NONE);
    put_text(swap, IDENTITY_KEY, query_identity(catalog));
    return swap;
}

struct query *membership_change(const struct membership *membership)
{
    return new_swap(membership->catalog, BELL_KEY, membership->bell);
}

struct query *membership_change_node(const struct membership *membership, const struct peer *peer)
{
    scoped_memory char *key = key_of_node(peer->record->node);
    return new_swap(membership->catalog, key, peer->revision);
}

struct query *membership_open(const struct membership *membership)
{
    struct query *swap = membership_change(membership);
    put_text(swap, OPEN_KEY, memory_copy_text("1"));
    return swap;
}

struct query *membership_record_archive(const struct membership *membership, const uint64_t *label)
{
    struct query *swap = new_swap(membership->catalog, ARCHIVE_KEY, membership->archive_revision);
    if (label)
        put_text(swap, ARCHIVE_KEY, memory_format("%" PRIu64, *label));
    else
        query_add_edit(swap,
                       (struct edit){.kind = EDIT_DELETE, .key = memory_copy_text(ARCHIVE_KEY)});
    return swap;
}

void membership_put(struct query *swap, const Pb__NodeRecord *record)
{
    query_add_edit(swap, (struct edit){.kind = EDIT_PUT,
                                       .key = key_of_node(record->node),
                                       .value = message_seal(record)});
}

struct peer *membership_find(const struct core *core, uint64_t node)
{
    const struct membership *membership = core->membership;
    struct peer **place = membership->count ? bsearch(&node, membership->by_id, membership->count,
                                                      sizeof(struct peer *), compare_with_id)
                                            : NULL;
    return place ? *place : NULL;
}

const char *membership_name(const struct core *core, uint64_t node)
{
    const struct peer *peer = membership_find(core, node);
    if (node == core->settings.node)
        return core->settings.node_name;
    return peer ? peer->record->name : "(unknown)";
}

Pb__NodeMode membership_mode(const struct core *core, uint64_t node)
{
    const struct peer *peer = membership_find(core, node);
    return peer ? peer->record->mode : PB__NODE_MODE__ACTIVE;
}

bool membership_is_gone(const struct core *core, uint64_t node)
{
    return membership_mode(core, node) == PB__NODE_MODE__GONE;
}

bool membership_is_down(const struct core *core, uint64_t node)
{
    const struct peer *peer = membership_find(core, node);
    return peer && (peer->down || peer->record->mode == PB__NODE_MODE__GONE);
}

bool membership_is_lost(const struct core *core, uint64_t node)
{
    const struct peer *peer = membership_find(core, node);
    return membership_is_down(core, node) &&
           (peer->record->mode == PB__NODE_MODE__GONE ||
            core->now.steady_ms - peer->down_since_ms >= core->settings.tuning.repair_after_ms);
}

bool membership_is_volatile(const struct core *core, uint64_t node)
{
    const struct peer *peer = membership_find(core, node);
    return peer && peer->record->is_volatile;
}

bool membership_takes_copies(const struct peer *peer)
{
    return peer->record->mode == PB__NODE_MODE__ACTIVE && !peer->down;
}

size_t membership_count_eligible(const struct core *core)
{
    size_t count = 0;
    for (size_t i = 0; i < core->membership->count; i++)
        count += membership_takes_copies(core->membership->ring[i]);
    return count;
}

static void probe(struct core *core, struct peer *peer)
{
    if (peer->probing || core->stopping || peer->record->mode == PB__NODE_MODE__GONE)
        return;
    peer->probing = true;
    rpc_send(core, peer->record->node, NULL, PEER(PROBE, probe, EMPTY_MESSAGE), NULL);
}

void membership_keep_in_touch(struct core *core, uint64_t node)
{
    struct peer *peer = membership_find(core, node);
    if (peer && !peer->heard && !peer->down)
        probe(core, peer);
}

void liveness_note_message(struct core *core, uint64_t node)
{
    struct peer *peer = membership_find(core, node);
    if (!peer)
        return;
    if (peer->down) {
        emit_log(core, LOG_NOTICE, NULL, "node %s is back", peer->record->name);
        local_jobs_reconcile_soon(core);
    }
    peer->heard = true;
    peer->down = peer->probing = false;
}

void membership_lose(struct core *core, uint64_t node, int64_t silent_ms)
{
    struct peer *peer = membership_find(core, node);
    if (!peer)
        return;
    /* A link that was open may have just been reset, so the first probe comes soon. */
    int64_t rest_ms = peer->down ? core->settings.failure_timeout_ms : TICK_MS;
    if (!peer->down) {
        emit_log(core, LOG_WARNING, NULL, "node %s is out of reach", peer->record->name);
        peer->down_since_ms = core->now.steady_ms - silent_ms;
    }
    peer->down = true;
    peer->probing = false;
    peer->probe_at_ms = core->now.steady_ms + rest_ms;
}

void membership_tick(struct core *core)
{
    for (size_t i = 0; i < core->membership->count; i++) {
        struct peer *peer = core->membership->ring[i];
        if (peer->down && core->now.steady_ms >= peer->probe_at_ms)
            probe(core, peer);
    }
    membership_advance(core);
}
