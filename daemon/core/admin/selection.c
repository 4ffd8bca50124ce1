#include "daemon/core/admin/selection.h"

#include <stdlib.h>

#include "common/scope.h"
#include "daemon/base/memory.h"
#include "daemon/core/cluster/membership.h"
#include "daemon/core/cluster/rpc.h"
#include "daemon/model/layout.h"
#include "daemon/model/ledger.h"
#include "daemon/model/query.h"

const Pb__Selection *selection_of(const Pb__Request *request)
{
    if (request->body_case == PB__REQUEST__BODY_READ)
        return request->read->selection;
    if (request->body_case == PB__REQUEST__BODY_SAVE_REQUEST)
        return request->save_request->selection;
    /* The members of a oneof share their storage. */
    return request->list_jobs;
}

bool selection_require_administrator(struct core *core, struct session *session)
{
    if (session_is_administrator(core, session))
        return true;
    struct error error;
    error_set(&error, ERROR_DENIED,
              "only root, or a holder of the cluster key, may see other users' jobs or change the "
              "cluster");
    session_finish(core, session, &error);
    return false;
}

bool selection_choose_job(struct core *core, struct session *session)
{
    const Pb__Selection *selection = selection_of(session->request);
    uint32_t uid = selection->has_uid ? selection->uid : session->uid;
    job_init(&session->job, uid, selection->job ? selection->job : "");
    return uid == session->uid || selection_require_administrator(core, session);
}

bool selection_is_of_everyone(const struct core *core, const struct session *session)
{
    return !selection_of(session->request)->has_uid && session_is_administrator(core, session);
}

/* Its rows wait for the nodes to answer, and then go out in order. */
struct node_listing {
    struct session *session;
    size_t pending, count;
    struct entry {
        struct node_listing *call;
        Pb__NodeRow *row;
    } entries[];
};

static void count_down(struct core *core, struct node_listing *call, const struct error *error)
{
    if (--call->pending > 0)
        return;
    for (size_t i = 0; i < call->count; i++) {
        session_send(core, call->session, REPLY(NODE_ROW, node_row, call->entries[i].row));
        message_free(call->entries[i].row);
    }
    session_finish(core, call->session, error);
    session_unref(core, call->session);
    free(call);
}

static void answered(struct core *core, void *owner, uint64_t node, const Pb__RpcReply *reply,
                     const struct error *error)
{
    (void)node;
    (void)error;
    struct entry *entry = owner;
    entry->row->up = reply != NULL;
    if (reply && reply->archive_problem)
        entry->row->archive_problem = message_copy(reply->archive_problem);
    count_down(core, entry->call, NULL);
}

/* A node that is known to be down could keep the operator waiting, and is being probed anyway. */
static void add_node(struct core *core, struct node_listing *call, uint64_t node,
                     const Pb__NodeRow *row)
{
    struct entry *entry = &call->entries[call->count++];
    *entry = (struct entry){call, message_copy(row)};
    if (membership_is_down(core, node))
        return;
    call->pending++;
    rpc_send(core, node, NULL, PEER(PROBE, probe, EMPTY_MESSAGE),
             &(struct rpc_handler){.done = answered, .owner = entry});
}

/* In the order of the ring. The caller frees it. */
static uint64_t *count_parts(const struct core *core, const struct query *query)
{
    const struct membership *membership = core->membership;
    uint64_t *parts = memory_zeroed(membership->count, sizeof *parts);
    SCOPED(ledger_clear) struct ledger ledger = {0};
    struct error ignored;
    for (size_t next = 0; next < query->row_count;) {
        if (!ledger_load_next(&ledger, query, &next, &ignored))
            continue;
        for (size_t i = 0; i < ledger.count; i++) {
            for (size_t j = 0; j < ledger.commits[i]->n_holdings; j++) {
                const Pb__Holding *holding = ledger.commits[i]->holdings[j];
                const struct peer *peer = membership_find(core, holding->node);
                if (peer)
                    parts[peer->place_on_ring] += holding->n_parts;
            }
        }
    }
    return parts;
}

static void nodes_listed(struct core *core, struct query *query)
{
    const struct membership *membership = core->membership;
    struct node_listing *call =
        memory_zeroed(1, sizeof *call + membership->count * sizeof(struct entry));
    *call = (struct node_listing){.session = query->owner, .pending = 1};
    scoped_memory uint64_t *parts = count_parts(core, query);
    for (size_t i = 0; i < membership->count && !query->error.code; i++) {
        const Pb__NodeRecord *record = membership->ring[i]->record;
        Pb__NodeRow row =
            MESSAGE(node_row, .name = record->name, .address = record->address,
                    .domain = record->domain, .mode = record->mode,
                    .awaits_rebuild = *record->rebuild_reason != '\0', .parts = parts[i],
                    .has_is_volatile = record->is_volatile, .is_volatile = record->is_volatile);
        if (record->mode != PB__NODE_MODE__GONE)
            add_node(core, call, record->node, &row);
    }
    count_down(core, call, &query->error);
}

void list_nodes_begin(struct core *core, struct session *session)
{
    emit_query(core, ledger_query_all(core->membership->catalog, NULL), nodes_listed,
               session_ref(session));
}
