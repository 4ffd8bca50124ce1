#include "daemon/core/node/inspect.h"

#include "daemon/core/cluster/enrolment.h"
#include "daemon/core/cluster/roster.h"
#include "daemon/core/node/crew.h"
#include "proto/protocol.h"
#include "proto/scope.h"

const Pb__Selection *inspect_selection(const Pb__Request *request)
{
    if (request->body_case == PB__REQUEST__BODY_READ)
        return request->read->selection;
    if (request->body_case == PB__REQUEST__BODY_PETITION)
        return request->petition->selection;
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

static void disk_measured(struct core *core, struct task *task)
{
    struct session *session = task->owner;
    const struct core_settings *settings = &core->settings;
    struct error problem = core->roster->trouble;
    enrolment_trust(core, &problem);
    Pb__Status status = MESSAGE(
        status, .pid = settings->pid, .uptime_ms = core->now.steady_ms - core->started.steady_ms,
        .catalog = (char *)settings->catalog, .catalog_problem = WIRE_ERROR(&problem),
        .snapshot_bytes = core->snapshot_bytes,
        .snapshot_budget_bytes = settings->tuning.snapshot_budget_bytes,
        .disk_free_bytes = task->disk.free_bytes, .disk_total_bytes = task->disk.total_bytes);
    list_each (struct crew, crew, &core->crews, in_core) {
        uint32_t workers = 0;
        list_each (struct session, worker, &crew->sessions, in_crew)
            workers += worker->state == SESSION_ADMITTED || worker->state == SESSION_WORKING;
        status.workers += workers;
        status.running_jobs += workers > 0;
        status.saves_in_flight += (uint32_t)list_length(&crew->batches);
    }
    if (task->error.code)
        session_finish(core, session, &task->error);
    else
        session_reply(core, session, REPLY(STATUS, status, &status));
    session_unref(core, session);
}

void inspect_status(struct core *core, struct session *session)
{
    emit_task(core, TASK_MEASURE_DISK, NULL, disk_measured, session_ref(session));
}

/* Rows that wait for a word from other nodes, and then go out in order. */
struct listing {
    struct session *session;
    size_t pending;
    struct entry {
        struct listing *listing;
        Pb__Reply *reply;
        uint64_t node;
    } * entries;
    size_t count;
};

static struct listing *new_listing(struct session *session, size_t capacity)
{
    struct listing *listing = memory_new(struct listing);
    *listing = (struct listing){
        .session = session, .pending = 1, .entries = memory_zeroed(capacity, sizeof(struct entry))};
    return listing;
}

static struct entry *add_entry(struct listing *listing, const Pb__Reply *reply, uint64_t node)
{
    listing->entries[listing->count] = (struct entry){listing, message_copy(reply), node};
    return &listing->entries[listing->count++];
}

static void count_down(struct core *core, struct listing *listing, const struct error *error)
{
    if (--listing->pending > 0)
        return;
    for (size_t i = 0; i < listing->count; i++) {
        session_send(core, listing->session, listing->entries[i].reply);
        message_free(listing->entries[i].reply);
    }
    session_finish(core, listing->session, error);
    session_unref(core, listing->session);
    free(listing->entries);
    free(listing);
}

static void answered(struct core *core, void *owner, uint64_t node, const Pb__Report *report,
                     const struct error *error)
{
    (void)node;
    (void)error;
    struct entry *entry = owner;
    if (entry->reply->body_case == PB__REPLY__BODY_NODE_ROW) {
        entry->reply->node_row->up = report != NULL;
    } else if (report && report->workers) {
        Pb__JobRow *row = entry->reply->job_row;
        row->workers = report->workers;
        free(row->state);
        row->state = memory_copy_text(report->forming ? "starting" : "running");
    }
    count_down(core, entry->listing, NULL);
}

/* A node that is known to be down could keep the operator waiting, and is being probed anyway. */
static void ask(struct core *core, struct entry *entry, const struct job *job, Pb__Peer *question)
{
    if (!entry->node || roster_is_down(core, entry->node))
        return;
    entry->listing->pending++;
    errand_send(core, entry->node, job, question,
                &(struct errand_owner){.done = answered, .owner = entry});
}

Pb__JobRow inspect_describe_job(const struct ledger *ledger)
{
    const Pb__JobRecord *record = ledger->record;
    Pb__JobRow row = MESSAGE(
        job_row, .uid = record->uid, .name = record->name, .attempt = record->attempt,
        .state = record->finished ? "finished" : "stopped", .world_size = record->world_size,
        .coordinator = record->coordinator_name, .started_ms = record->started_ms);
    for (size_t i = 0; i < ledger->count; i++) {
        row.checkpoints += ledger->commits[i]->condition == PB__CONDITION__GOOD;
        row.bytes += ledger->commits[i]->bytes;
    }
    const Pb__CommitRecord *newest = ledger_newest_good(ledger, BACKUP_SERIES);
    if (!newest && !record->finished)
        newest = ledger_newest_good(ledger, NULL);
    if (newest) {
        row.newest = newest->checkpoint->position;
        row.has_newest_ms = true;
        row.newest_ms = newest->checkpoint->created_ms;
    }
    return row;
}

static void jobs_listed(struct core *core, struct query *query)
{
    struct listing *listing = new_listing(query->owner, query->row_count);
    SCOPED(ledger_clear) struct ledger ledger = {0};
    for (size_t next = 0; next < query->row_count;) {
        struct error error;
        if (!ledger_load_next(&ledger, query, &next, &error)) {
            session_warn(core, listing->session, error.text);
            continue;
        }
        if (ledger.record->removed)
            continue;
        struct job job;
        job_init(&job, ledger.record->uid, ledger.record->name);
        Pb__JobRow row = inspect_describe_job(&ledger);
        Pb__Peer *census = PEER(CENSUS, census, EMPTY_MESSAGE);
        census->attempt = row.attempt;
        ask(core, add_entry(listing, REPLY(JOB_ROW, job_row, &row), ledger.record->coordinator),
            &job, census);
    }
    count_down(core, listing, &query->error);
}

void inspect_jobs(struct core *core, struct session *session)
{
    if (!inspect_select_job(core, session))
        return;
    const Pb__Selection *selection = inspect_selection(session->request);
    bool everyone = !selection->has_uid && session_is_administrator(core, session);
    struct query *query =
        selection->job ? ledger_query(core->catalog, &session->job)
                       : ledger_query_all(core->catalog, everyone ? NULL : &session->job.uid);
    emit_query(core, query, jobs_listed, session_ref(session));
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
    struct listing *listing = new_listing(query->owner, roster->count);
    scoped_memory uint64_t *parts = count_parts(core, query);
    for (size_t i = 0; i < roster->count && !query->error.code; i++) {
        const Pb__NodeRecord *record = roster->ring[i]->record;
        Pb__NodeRow row = MESSAGE(node_row, .name = record->name, .address = record->address,
                                  .domain = record->domain, .duty = record->duty,
                                  .awaits_rebuild = *record->doubt != '\0', .parts = parts[i]);
        if (record->duty != PB__DUTY__GONE)
            ask(core, add_entry(listing, REPLY(NODE_ROW, node_row, &row), record->node), NULL,
                PEER(PROBE, probe, EMPTY_MESSAGE));
    }
    count_down(core, listing, &query->error);
}

void inspect_nodes(struct core *core, struct session *session)
{
    emit_query(core, ledger_query_all(core->roster->catalog, NULL), nodes_listed,
               session_ref(session));
}
