#include "daemon/core/node/inspect.h"

#include "common/scope.h"
#include "daemon/core/cluster/errand.h"
#include "daemon/core/cluster/roster.h"

const Pb__Selection *inspect_selection(const Pb__Request *request)
{
    if (request->body_case == PB__REQUEST__BODY_READ)
        return request->read->selection;
    if (request->body_case == PB__REQUEST__BODY_SAVE_REQUEST)
        return request->save_request->selection;
    /* The members of a oneof share their storage. */
    return request->list_jobs;
}

bool inspect_admit_administrator(struct core *core, struct session *session)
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

bool inspect_select_job(struct core *core, struct session *session)
{
    const Pb__Selection *selection = inspect_selection(session->request);
    uint32_t uid = selection->has_uid ? selection->uid : session->uid;
    job_init(&session->job, uid, selection->job ? selection->job : "");
    return uid == session->uid || inspect_admit_administrator(core, session);
}

bool inspect_is_of_everyone(const struct core *core, const struct session *session)
{
    return !inspect_selection(session->request)->has_uid && session_is_administrator(core, session);
}

/* Its rows wait for the nodes to answer, and then go out in order. */
struct roll_call {
    struct session *session;
    size_t pending, count;
    struct entry {
        struct roll_call *call;
        Pb__NodeRow *row;
    } entries[];
};

static void count_down(struct core *core, struct roll_call *call, const struct error *error)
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

static void answered(struct core *core, void *owner, uint64_t node, const Pb__Report *report,
                     const struct error *error)
{
    (void)node;
    (void)error;
    struct entry *entry = owner;
    entry->row->up = report != NULL;
    if (report && report->archive_problem)
        entry->row->archive_problem = message_copy(report->archive_problem);
    count_down(core, entry->call, NULL);
}

/* A node that is known to be down could keep the operator waiting, and is being probed anyway. */
static void add_node(struct core *core, struct roll_call *call, uint64_t node,
                     const Pb__NodeRow *row)
{
    struct entry *entry = &call->entries[call->count++];
    *entry = (struct entry){call, message_copy(row)};
    if (roster_is_down(core, node))
        return;
    call->pending++;
    errand_send(core, node, NULL, PEER(PROBE, probe, EMPTY_MESSAGE),
                &(struct errand_owner){.done = answered, .owner = entry});
}

/* In the order of the ring. The caller frees it. */
static uint64_t *count_parts(const struct core *core, const struct query *query)
{
    const struct roster *roster = core->roster;
    uint64_t *parts = memory_zeroed(roster->count, sizeof *parts);
    SCOPED(ledger_clear) struct ledger ledger = {0};
    struct error ignored;
    for (size_t next = 0; next < query->row_count;) {
        if (!ledger_load_next(&ledger, query, &next, &ignored))
            continue;
        for (size_t i = 0; i < ledger.count; i++) {
            for (size_t j = 0; j < ledger.commits[i]->n_holdings; j++) {
                const Pb__Holding *holding = ledger.commits[i]->holdings[j];
                const struct peer *peer = roster_find(core, holding->node);
                if (peer)
                    parts[peer->index] += holding->n_parts;
            }
        }
    }
    return parts;
}

static void nodes_listed(struct core *core, struct query *query)
{
    const struct roster *roster = core->roster;
    struct roll_call *call = memory_zeroed(1, sizeof *call + roster->count * sizeof(struct entry));
    *call = (struct roll_call){.session = query->owner, .pending = 1};
    scoped_memory uint64_t *parts = count_parts(core, query);
    for (size_t i = 0; i < roster->count && !query->error.code; i++) {
        const Pb__NodeRecord *record = roster->ring[i]->record;
        Pb__NodeRow row = MESSAGE(
            node_row, .name = record->name, .address = record->address, .domain = record->domain,
            .mode = record->mode, .awaits_rebuild = *record->doubt != '\0', .parts = parts[i],
            .has_is_volatile = record->is_volatile, .is_volatile = record->is_volatile);
        if (record->mode != PB__NODE_MODE__GONE)
            add_node(core, call, record->node, &row);
    }
    count_down(core, call, &query->error);
}

void inspect_nodes(struct core *core, struct session *session)
{
    emit_query(core, ledger_query_all(core->roster->catalog, NULL), nodes_listed,
               session_ref(session));
}
