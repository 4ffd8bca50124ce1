#include "daemon/model/membership.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "common/error.h"
#include "common/scope.h"
#include "common/text.h"
#include "daemon/base/map.h"
#include "daemon/base/memory.h"
#include "daemon/model/archive_owner.h"
#include "daemon/model/message.h"
#include "daemon/model/query.h"

#define PREFIX "cluster/"
#define OPEN_KEY PREFIX "open"
#define ARCHIVE_KEY PREFIX "archive"
#define GENERATION_KEY PREFIX "generation"
#define VERSION_KEY PREFIX "bell"
#define NODE_PREFIX PREFIX "nodes/"

struct membership *membership_new(void)
{
    struct membership *membership = memory_new(struct membership);
    error_set(&membership->problem, ERROR_UNAVAILABLE, "the catalog has not answered yet");
    return membership;
}

static void free_peers(struct membership *membership)
{
    for (size_t i = 0; i < membership->count; i++) {
        message_free(membership->ring[i]->record);
        free(membership->ring[i]);
    }
    free(membership->ring);
    map_clear(&membership->by_id);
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

static int compare_places(const void *left, const void *right)
{
    const struct peer *a = peer_at(left);
    const struct peer *b = peer_at(right);
    int order = COMPARE(a->place_in_domain, b->place_in_domain);
    order = order ? order : strcmp(a->record->domain, b->record->domain);
    order = order ? order : strcmp(a->record->name, b->record->name);
    return order ? order : COMPARE(a->record->node, b->record->node);
}

static void arrange(struct membership *membership)
{
    struct peer **ring = membership->ring;

    if (membership->count == 0)
        return;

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

static bool read_node(const struct membership *old, struct membership *fresh, const struct row *row,
                      struct error *error)
{
    Pb__NodeRecord *record = message_unseal(&pb__node_record__descriptor, row->value, error);
    if (!record)
        return fail(error, error->code, "cannot read %s in the catalog: %s", row->key, error->text);
    /* Keys have no checksum, and no swap on this node's record could ever succeed. */
    scoped_memory char *key = key_of_node(record->node);
    if (strcmp(key, row->key) != 0) {
        message_free(record);
        return fail(error, ERROR_LOST, "the catalog is damaged: %s has become %s", key, row->key);
    }
    struct peer *peer = memory_new(struct peer);
    const struct peer *known = membership_find(old, record->node);
    if (known && known->record->started_ms == record->started_ms)
        *peer = *known;
    peer->has_changed = !known || known->revision != row->revision;
    peer->record = record;
    peer->revision = row->revision;
    peer->place_in_domain = 0;
    array_append(fresh->ring, fresh->count, peer);
    map_put_number(&fresh->by_id, record->node, peer);
    return true;
}

static bool read_number(const struct row *row, uint64_t *number, struct error *error)
{
    char digits[32];
    text_format(digits, sizeof digits, "%.*s", (int)row->value.size, (char *)row->value.data);
    return text_to_number(digits, UINT64_MAX, number) ||
           fail(error, ERROR_LOST, "%s in the catalog is damaged", row->key);
}

static bool read_row(const struct membership *old, struct membership *fresh, const struct row *row,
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
    /* If that is damaged, the archive is read again. */
    if (strcmp(row->key, GENERATION_KEY) == 0 &&
        !read_number(row, &fresh->archive_generation, &(struct error){0}))
        fresh->archive_generation = 0;
    if (strcmp(row->key, VERSION_KEY) == 0)
        fresh->version = row->revision;
    fresh->open |= strcmp(row->key, OPEN_KEY) == 0;
    return !text_after(NODE_PREFIX, row->key) || read_node(old, fresh, row, error);
}

struct query *membership_query(void)
{
    return query_new(QUERY_LIST, 0, memory_copy_text(PREFIX));
}

bool membership_load(struct membership *membership, const struct query *query, struct error *error)
{
    struct membership fresh = {0};
    for (size_t i = 0; i < query->row_count; i++) {
        if (!read_row(membership, &fresh, &query->rows[i], error)) {
            free_peers(&fresh);
            return false;
        }
    }
    arrange(&fresh);
    free_peers(membership);
    *membership = fresh;
    return true;
}

struct query *membership_watch(const struct membership *membership, int64_t wait_ms)
{
    struct query *query =
        query_new(QUERY_WATCH, membership->catalog, memory_copy_text(VERSION_KEY));
    query->revision = membership->version;
    query->wait_ms = wait_ms;
    return query;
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
    put_text(swap, VERSION_KEY, memory_copy_text("1"));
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
    return new_swap(membership->catalog, VERSION_KEY, membership->version);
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

struct query *membership_record_archive(const struct membership *membership,
                                        const struct archive_id *archive)
{
    struct query *swap = new_swap(membership->catalog, ARCHIVE_KEY, membership->archive_revision);
    if (archive)
        put_text(swap, ARCHIVE_KEY, memory_format("%" PRIu64, archive->label));
    else
        query_add_edit(swap,
                       (struct edit){.kind = EDIT_DELETE, .key = memory_copy_text(ARCHIVE_KEY)});
    put_text(swap, GENERATION_KEY, memory_format("%" PRIu64, archive ? archive->generation : 0));
    return swap;
}

void membership_put(struct query *swap, const Pb__NodeRecord *record)
{
    query_add_edit(swap, (struct edit){.kind = EDIT_PUT,
                                       .key = key_of_node(record->node),
                                       .value = message_seal(record)});
}

struct peer *membership_find(const struct membership *membership, uint64_t node)
{
    return map_get_number(&membership->by_id, node);
}

bool membership_is_damaged(const struct query *query)
{
    struct membership *membership = membership_new();
    struct error error = {0};
    membership_load(membership, query, &error);
    membership_free(membership);
    return error.code == ERROR_LOST;
}
