#include "daemon/core/admin/list_nodes.h"

#include <stdlib.h>
#include <string.h>

#include "common/error.h"
#include "common/scope.h"
#include "daemon/base/memory.h"
#include "daemon/core/admin/census.h"
#include "daemon/core/cluster/peers.h"
#include "daemon/core/cluster/rpc.h"
#include "daemon/core/state/fanout.h"
#include "daemon/core/state/state.h"
#include "daemon/core/worker/session.h"
#include "daemon/model/membership.h"
#include "daemon/model/message.h"

/* Its rows wait for the nodes to answer, and then go out in order. */
struct node_listing {
    struct session *session;
    struct fanout probes;
    size_t count;
    struct entry {
        struct node_listing *listing;
        Pb__NodeRow *row;
    } entries[];
};

static void finish(struct core *core, void *owner, const struct error *error)
{
    struct node_listing *listing = owner;
    for (size_t i = 0; i < listing->count; i++) {
        session_send(core, listing->session, REPLY(NODE_ROW, node_row, listing->entries[i].row));
        message_free(listing->entries[i].row);
    }
    session_finish(core, listing->session, error);
    session_unref(core, listing->session);
    free(listing);
}

static void note_down(const struct core *core, uint64_t node, Pb__NodeRow *row)
{
    const struct peer *peer = membership_find(core->membership, node);
    row->has_down_since_ms = peer && peer->down;
    row->down_since_ms = row->has_down_since_ms ? core_to_unix_ms(core, peer->down_since_ms) : 0;
}

static void answered(struct core *core, void *owner, uint64_t node, const Pb__RpcReply *reply,
                     const struct error *error)
{
    (void)error;
    struct entry *entry = owner;
    entry->row->up = reply != NULL;
    if (!reply)
        note_down(core, node, entry->row);
    if (reply && reply->disk)
        entry->row->disk = message_copy(reply->disk);
    if (reply && reply->archive_problem)
        entry->row->archive_problem = message_copy(reply->archive_problem);
    if (reply && reply->disk_problem) {
        message_free(entry->row->problem);
        entry->row->problem = message_copy(reply->disk_problem);
    }
    fanout_finish(core, &entry->listing->probes, NULL);
}

/* A node that is known to be down could keep the operator waiting, and is being probed anyway. */
static void add_node(struct core *core, struct node_listing *listing, uint64_t node,
                     const Pb__NodeRow *row)
{
    struct entry *entry = &listing->entries[listing->count++];
    *entry = (struct entry){listing, message_copy(row)};
    if (peer_is_down(core, node)) {
        note_down(core, node, entry->row);
        return;
    }
    fanout_add(&listing->probes);
    rpc_send(core, node, NULL, PEER(PROBE, probe, EMPTY_MESSAGE),
             &(struct rpc_handler){.done = answered, .owner = entry});
}

/* In the order of the ring. The caller frees it. */
static uint64_t *count_parts(const struct core *core)
{
    const struct membership *membership = core->membership;
    uint64_t *parts = memory_zeroed(membership->count, sizeof *parts);
    for (size_t i = 0; i < core->census->count; i++) {
        const struct counted_job *job = &core->census->jobs[i];
        for (size_t j = 0; j < job->holder_count; j++) {
            const struct peer *peer = membership_find(membership, job->holders[j].node);
            if (peer)
                parts[peer->place_on_ring] += job->holders[j].all;
        }
    }
    return parts;
}

static int compare_names(const void *left, const void *right)
{
    return strcmp((*(Pb__NodeRow *const *)left)->name, (*(Pb__NodeRow *const *)right)->name);
}

/* By name, since a node that was wiped is still the same machine. */
static void count_failures(const struct core *core, struct node_listing *listing)
{
    scoped_memory Pb__NodeRow **rows = memory_zeroed(listing->count + 1, sizeof(Pb__NodeRow *));
    for (size_t i = 0; i < listing->count; i++)
        rows[i] = listing->entries[i].row;
    qsort(rows, listing->count, sizeof(Pb__NodeRow *), compare_names);
    int64_t since_ms = core->now.unix_ms - LIMIT_REPORT_MS;
    for (size_t i = 0; i < core->census->count; i++) {
        const struct counted_job *job = &core->census->jobs[i];
        for (size_t j = 0; j < job->blame_count; j++) {
            const Pb__NodeRow *named = &(Pb__NodeRow){.name = job->blames[j].node};
            Pb__NodeRow **row =
                bsearch(&named, rows, listing->count, sizeof(Pb__NodeRow *), compare_names);
            if (row && job->blames[j].at_ms >= since_ms) {
                (*row)->failures += job->blames[j].failures;
                (*row)->repeated_failures += job->blames[j].repeats;
            }
        }
    }
}

static void describe_problem(const struct core *core, const struct peer *peer, struct error *error)
{
    const Pb__NodeRecord *record = peer->record;
    if (*record->rebuild_reason)
        error_set(error, ERROR_UNAVAILABLE, "%sit %s", record->is_apart ? "set apart, since " : "",
                  record->rebuild_reason);
    else if (peer_is_slow(core, peer) && !peer->down)
        error_set(error, ERROR_TIMEOUT, "too slow to take copies from %s",
                  core->settings.node_name);
}

static void counted(struct core *core, void *session, const struct error *error)
{
    const struct membership *membership = core->membership;
    struct node_listing *listing =
        memory_zeroed(1, sizeof *listing + membership->count * sizeof(struct entry));
    *listing = (struct node_listing){.session = session};
    fanout_begin(&listing->probes, finish, listing);
    scoped_memory uint64_t *parts = count_parts(core);
    for (size_t i = 0; i < membership->count && !error->code; i++) {
        const Pb__NodeRecord *record = membership->ring[i]->record;
        struct error problem = {0};
        describe_problem(core, membership->ring[i], &problem);
        Pb__NodeRow row =
            MESSAGE(node_row, .problem = WIRE_ERROR(&problem), .name = record->name,
                    .address = record->address, .domain = record->domain, .mode = record->mode,
                    .awaits_rebuild = *record->rebuild_reason != '\0', .parts = parts[i],
                    .release = record->release, .keys = record->keys, .has_failures = true,
                    .has_repeated_failures = true, .has_hosts_catalog = record->hosts_catalog,
                    .hosts_catalog = record->hosts_catalog, .has_is_volatile = record->is_volatile,
                    .is_volatile = record->is_volatile);
        if (record->mode != PB__NODE_MODE__GONE)
            add_node(core, listing, record->node, &row);
    }
    count_failures(core, listing);
    fanout_finish(core, &listing->probes, error);
}

void list_nodes_begin(struct core *core, struct session *session)
{
    census_take(core, &session->progressed, counted, session_ref(session));
}
