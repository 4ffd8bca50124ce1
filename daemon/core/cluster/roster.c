#include "daemon/core/cluster/roster.h"

#include <inttypes.h>
#include <string.h>

#include "common/scope.h"
#include "common/text.h"
#include "daemon/core/cluster/enrolment.h"
#include "daemon/core/cluster/errand.h"
#include "daemon/core/node/shelf.h"

#define PREFIX "cluster/"
#define OPEN_KEY PREFIX "open"
#define ARCHIVE_KEY PREFIX "archive"
#define BELL_KEY PREFIX "bell"
#define NODE_PREFIX PREFIX "nodes/"

struct roster *roster_new(void)
{
    struct roster *roster = memory_new(struct roster);
    error_set(&roster->trouble, ERROR_UNAVAILABLE, "the catalog has not answered yet");
    return roster;
}

static void free_peers(struct roster *roster)
{
    for (size_t i = 0; i < roster->count; i++) {
        message_free(roster->ring[i]->record);
        free(roster->ring[i]);
    }
    free(roster->ring);
    free(roster->by_id);
}

void roster_free(struct roster *roster)
{
    free_peers(roster);
    free(roster);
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

static void arrange(struct roster *roster)
{
    struct peer **ring = roster->ring;
    roster->by_id = memory_copy(ring, roster->count * sizeof(struct peer *));
    if (roster->count == 0)
        return;
    qsort(roster->by_id, roster->count, sizeof(struct peer *), compare_ids);
    /* With all places still 0, this sorts by domain. */
    qsort(ring, roster->count, sizeof(struct peer *), compare_places);
    for (size_t i = 1; i < roster->count; i++)
        if (strcmp(ring[i]->record->domain, ring[i - 1]->record->domain) == 0)
            ring[i]->place_in_domain =
                ring[i - 1]->place_in_domain + (ring[i - 1]->record->mode != PB__NODE_MODE__GONE);
    qsort(ring, roster->count, sizeof(struct peer *), compare_places);
    for (size_t i = 0; i < roster->count; i++)
        ring[i]->index = i;
}

static char *key_of_node(uint64_t node)
{
    return memory_format(NODE_PREFIX "%" PRIu64, node);
}

static bool read_node(const struct core *core, struct roster *fresh, const struct row *row,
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
    const struct peer *known = roster_find(core, record->node);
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

static bool read_row(const struct core *core, struct roster *fresh, const struct row *row,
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
    struct roster *roster = core->roster;
    if (strcmp(roster->trouble.text, error->text) != 0 && !core->stopping)
        emit_log(core, LOG_WARNING, NULL, "%s", error->text);
    roster->trouble = *error;
    roster->stale = true;
    roster->retry_at_ms = core->now.steady_ms + TICK_MS;
    enrolment_announce_ready(core);
}

static void listed(struct core *core, struct query *query)
{
    struct roster *roster = core->roster;
    struct roster fresh = {.begun = true, .stale = roster->stale, .watching = roster->watching};
    bool sound = !query->error.code;
    for (size_t i = 0; sound && i < query->row_count; i++)
        sound = read_row(core, &fresh, &query->rows[i], &query->error);
    roster->busy = false;
    if (!sound) {
        free_peers(&fresh);
        note_trouble(core, &query->error);
        return;
    }
    arrange(&fresh);
    fresh.search = roster->search;
    free_peers(roster);
    *roster = fresh;
    shelves_patrol_soon(core);
    roster_advance(core);
}

static void bell_watched(struct core *core, struct query *query)
{
    struct roster *roster = core->roster;
    roster->watching = false;
    if (query->error.code)
        roster->retry_at_ms = core->now.steady_ms + TICK_MS;
    roster->stale |= query->error.code || query_found_revision(query) != roster->bell;
    roster_advance(core);
}

static void swapped(struct core *core, struct query *query)
{
    core->roster->busy = false;
    core->roster->stale = true;
    if (query->error.code && query->error.code != ERROR_FENCED)
        note_trouble(core, &query->error);
    roster_advance(core);
}

void roster_begin(struct core *core)
{
    core->roster->begun = core->roster->stale = true;
    roster_advance(core);
}

void roster_advance(struct core *core)
{
    struct roster *roster = core->roster;
    if (roster->busy || core->stopping || !roster->begun)
        return;
    if (roster->stale) {
        if (core->now.steady_ms < roster->retry_at_ms)
            return;
        roster->stale = false;
        roster->busy = true;
        emit_query(core, query_new(QUERY_LIST, 0, memory_copy_text(PREFIX)), listed, NULL);
        return;
    }
    struct query *query = enrolment_advance(core);
    if (query) {
        roster->busy = true;
        emit_query(core, query, swapped, NULL);
    } else if (!roster->watching) {
        roster->watching = true;
        query = query_new(QUERY_WATCH, roster->catalog, memory_copy_text(BELL_KEY));
        query->revision = roster->bell;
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

struct query *roster_create(uint64_t catalog)
{
    struct query *swap = new_swap(0, IDENTITY_KEY, REVISION_NONE);
    put_text(swap, IDENTITY_KEY, query_identity(catalog));
    return swap;
}

struct query *roster_change(const struct roster *roster)
{
    return new_swap(roster->catalog, BELL_KEY, roster->bell);
}

struct query *roster_change_node(const struct roster *roster, const struct peer *peer)
{
    scoped_memory char *key = key_of_node(peer->record->node);
    return new_swap(roster->catalog, key, peer->revision);
}

struct query *roster_open(const struct roster *roster)
{
    struct query *swap = roster_change(roster);
    put_text(swap, OPEN_KEY, memory_copy_text("1"));
    return swap;
}

struct query *roster_record_archive(const struct roster *roster, const uint64_t *label)
{
    struct query *swap = new_swap(roster->catalog, ARCHIVE_KEY, roster->archive_revision);
    if (label)
        put_text(swap, ARCHIVE_KEY, memory_format("%" PRIu64, *label));
    else
        query_add_edit(swap,
                       (struct edit){.kind = EDIT_DELETE, .key = memory_copy_text(ARCHIVE_KEY)});
    return swap;
}

void roster_put(struct query *swap, const Pb__NodeRecord *record)
{
    query_add_edit(swap, (struct edit){.kind = EDIT_PUT,
                                       .key = key_of_node(record->node),
                                       .value = message_seal(record)});
}

struct peer *roster_find(const struct core *core, uint64_t node)
{
    const struct roster *roster = core->roster;
    struct peer **place = roster->count ? bsearch(&node, roster->by_id, roster->count,
                                                  sizeof(struct peer *), compare_with_id)
                                        : NULL;
    return place ? *place : NULL;
}

const char *roster_name(const struct core *core, uint64_t node)
{
    const struct peer *peer = roster_find(core, node);
    if (node == core->settings.node)
        return core->settings.node_name;
    return peer ? peer->record->name : "(unknown)";
}

Pb__NodeMode roster_mode(const struct core *core, uint64_t node)
{
    const struct peer *peer = roster_find(core, node);
    return peer ? peer->record->mode : PB__NODE_MODE__ACTIVE;
}

bool roster_is_gone(const struct core *core, uint64_t node)
{
    return roster_mode(core, node) == PB__NODE_MODE__GONE;
}

bool roster_is_down(const struct core *core, uint64_t node)
{
    const struct peer *peer = roster_find(core, node);
    return peer && (peer->down || peer->record->mode == PB__NODE_MODE__GONE);
}

bool roster_is_lost(const struct core *core, uint64_t node)
{
    const struct peer *peer = roster_find(core, node);
    return roster_is_down(core, node) &&
           (peer->record->mode == PB__NODE_MODE__GONE ||
            core->now.steady_ms - peer->down_since_ms >= core->settings.tuning.repair_after_ms);
}

bool roster_is_volatile(const struct core *core, uint64_t node)
{
    const struct peer *peer = roster_find(core, node);
    return peer && peer->record->is_volatile;
}

bool roster_takes_copies(const struct peer *peer)
{
    return peer->record->mode == PB__NODE_MODE__ACTIVE && !peer->down;
}

size_t roster_count_takers(const struct core *core)
{
    size_t count = 0;
    for (size_t i = 0; i < core->roster->count; i++)
        count += roster_takes_copies(core->roster->ring[i]);
    return count;
}

static void probe(struct core *core, struct peer *peer)
{
    if (peer->probing || core->stopping || peer->record->mode == PB__NODE_MODE__GONE)
        return;
    peer->probing = true;
    errand_send(core, peer->record->node, NULL, PEER(PROBE, probe, EMPTY_MESSAGE), NULL);
}

void roster_keep_in_touch(struct core *core, uint64_t node)
{
    struct peer *peer = roster_find(core, node);
    if (peer && !peer->heard && !peer->down)
        probe(core, peer);
}

void roster_hear(struct core *core, uint64_t node)
{
    struct peer *peer = roster_find(core, node);
    if (!peer)
        return;
    if (peer->down) {
        emit_log(core, LOG_NOTICE, NULL, "node %s is back", peer->record->name);
        shelves_patrol_soon(core);
    }
    peer->heard = true;
    peer->down = peer->probing = false;
}

void roster_lose(struct core *core, uint64_t node, int64_t silent_ms)
{
    struct peer *peer = roster_find(core, node);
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

void roster_tick(struct core *core)
{
    for (size_t i = 0; i < core->roster->count; i++) {
        struct peer *peer = core->roster->ring[i];
        if (peer->down && core->now.steady_ms >= peer->probe_at_ms)
            probe(core, peer);
    }
    roster_advance(core);
}
