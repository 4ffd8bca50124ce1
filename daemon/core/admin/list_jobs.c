/*
 * The catalog lists all jobs as of one moment. They are then decoded, asked about and sent a batch
 * at a time, and the loop serves others in between.
 */
#include "daemon/core/admin/list_jobs.h"

#include <stdlib.h>
#include <sys/param.h>

#include "common/error.h"
#include "common/scope.h"
#include "daemon/base/memory.h"
#include "daemon/base/nodes.h"
#include "daemon/core/admin/selection.h"
#include "daemon/core/cluster/peers.h"
#include "daemon/core/cluster/rpc.h"
#include "daemon/core/cluster/summary.h"
#include "daemon/core/maintenance/archiver.h"
#include "daemon/core/state/fanout.h"
#include "daemon/core/state/state.h"
#include "daemon/core/worker/session.h"
#include "daemon/model/goodput.h"
#include "daemon/model/history.h"
#include "daemon/model/layout.h"
#include "daemon/model/ledger.h"
#include "daemon/model/message.h"
#include "daemon/model/query.h"
#include "daemon/model/run.h"

enum {
    /* A few milliseconds of work. */
    ROWS_IN_A_BATCH = 256
};

struct overview {
    struct core *core;
    struct session *session;
    struct query listing; /* only its rows */
    size_t next_row;
    struct nodes probed;
    struct fanout questions;
    struct entry {
        struct overview *overview;
        struct ledger ledger;
        Pb__AttemptStatus *attempt_status; /* NULL unless it is running */
        bool answered;                     /* by its coordinator */
    } * entries;
    size_t count;
};

static void send_event(void *context, Pb__EventRow *event)
{
    const struct overview *overview = context;
    session_send(overview->core, overview->session, REPLY(EVENT_ROW, event_row, event));
}

static bool may_be_running(const struct core *core, const Pb__JobRecord *record)
{
    return history_lacks_ending(record) && !record_was_finished_by(record, record->launch) &&
           !peer_is_gone(core, record->coordinator);
}

static void send_costs(struct core *core, struct session *session, const struct entry *entry)
{
    const Pb__JobRecord *record = entry->ledger.record;
    for (size_t i = 0; i < record->n_costs; i++)
        session_send(core, session, REPLY(LAUNCH_COST, launch_cost, record->costs[i]));
    struct running_launch running = {entry->attempt_status ? entry->attempt_status->work : NULL,
                                     core->now.unix_ms};
    for (size_t i = 0; i < record->n_launches; i++) {
        bool is_running = running.work && i + 1 == record->n_launches;
        Pb__LaunchCost cost = goodput_of_launch(record, i, is_running ? &running : NULL);
        if (goodput_is_known(record->launches[i]))
            session_send(core, session, REPLY(LAUNCH_COST, launch_cost, &cost));
    }
}

static void send_rows(struct core *core, struct overview *overview, const struct entry *entry)
{
    struct session *session = overview->session;
    const Pb__AttemptStatus *attempt_status = entry->attempt_status
                                                  ? entry->attempt_status
                                                  : &(Pb__AttemptStatus)PB__ATTEMPT_STATUS__INIT;
    Pb__JobRow row = summary_row(core, &entry->ledger);
    row.has_run_ended = true;
    row.run_ended = run_has_ended(&entry->ledger);
    row.archive_lag = archiver_lag(core, &entry->ledger);
    row.has_archive_lag = row.archive_lag != PB__ARCHIVE_LAG__UP_TO_DATE;
    if (entry->attempt_status) {
        row.state = attempt_status->forming ? "starting" : "running";
        row.workers = attempt_status->workers;
        row.health = attempt_status->health;
    } else if (!entry->answered && may_be_running(core, entry->ledger.record)) {
        row.state = "unknown";
    }
    session_send(core, session, REPLY(JOB_ROW, job_row, &row));
    if (session_is_serving(session, PB__REQUEST__BODY_REPORT_JOBS))
        send_costs(core, session, entry);
    if (!session_is_serving(session, PB__REQUEST__BODY_DESCRIBE_JOBS))
        return;
    for (size_t i = 0; i < attempt_status->n_ranks; i++)
        session_send(core, session, REPLY(RANK_ROW, rank_row, attempt_status->ranks[i]));
    history_visit(entry->ledger.record, attempt_status->failures, attempt_status->n_failures,
                  send_event, overview);
}

static void finish(struct core *core, struct overview *overview, const struct error *error)
{
    session_finish(core, overview->session, error);
    session_unref(core, overview->session);
    query_clear_rows(&overview->listing);
    nodes_clear(&overview->probed);
    free(overview);
}

static void begin_batch(struct core *core, struct overview *overview);

static void paused(struct core *core, struct query *query)
{
    begin_batch(core, query->owner);
}

static void send_batch(struct core *core, void *owner, const struct error *error)
{
    (void)error;
    struct overview *overview = owner;
    for (size_t i = 0; i < overview->count; i++) {
        send_rows(core, overview, &overview->entries[i]);
        ledger_clear(&overview->entries[i].ledger);
        message_free(overview->entries[i].attempt_status);
    }
    free(overview->entries);
    overview->entries = NULL;
    overview->count = 0;
    if (overview->next_row == overview->listing.row_count ||
        overview->session->state == SESSION_CLOSED) {
        finish(core, overview, NULL);
        return;
    }
    /* The cheapest thing whose answer comes in a later turn of the loop. */
    struct query *pause = query_new(QUERY_WATCH, 0, memory_copy_text(IDENTITY_KEY));
    pause->revision = REVISION_UNSEEN;
    emit_query(core, pause, paused, overview);
}

/* A node that does not answer is then down in the membership. */
static void answered(struct core *core, void *owner, uint64_t node, const Pb__RpcReply *reply,
                     const struct error *error)
{
    (void)error;
    struct entry *entry = owner;
    entry->answered |= reply && node == entry->ledger.record->coordinator;
    const Pb__AttemptStatus *status = reply ? reply->attempt_status : NULL;
    /* With no worker left, it has not stopped until what they had staged is committed. */
    if (status && (status->workers || status->health->staged) && !entry->attempt_status)
        entry->attempt_status = message_copy(reply->attempt_status);
    fanout_finish(core, &entry->overview->questions, NULL);
}

/* A node that is known to be down could keep the operator waiting, and is being probed anyway. */
static void ask(struct core *core, struct entry *entry, uint64_t node, Pb__Peer *question)
{
    if (!node || peer_is_down(core, node))
        return;
    const Pb__JobRecord *record = entry->ledger.record;
    struct job job;
    job_init(&job, record->uid, record->name);
    question->attempt = record->attempt;
    fanout_add(&entry->overview->questions);
    rpc_send(core, node, &job, question, &(struct rpc_handler){.done = answered, .owner = entry});
}

static void ask_about(struct core *core, struct entry *entry, struct nodes *probed)
{
    if (history_lacks_ending(entry->ledger.record))
        ask(core, entry, entry->ledger.record->coordinator,
            PEER(ATTEMPT_STATUS, attempt_status, EMPTY_MESSAGE));
    const Pb__CommitRecord *newest = summary_newest(&entry->ledger);
    for (size_t i = 0; newest && i < newest->n_holdings; i++) {
        uint64_t holder = newest->holdings[i]->node;
        if (!nodes_contain(probed, holder))
            ask(core, entry, holder, PEER(PROBE, probe, EMPTY_MESSAGE));
        nodes_add(probed, holder);
    }
}

static void begin_batch(struct core *core, struct overview *overview)
{
    size_t end = MIN(overview->next_row + ROWS_IN_A_BATCH, overview->listing.row_count);
    while (overview->next_row < end) {
        struct entry entry = {.overview = overview};
        struct error error;
        if (!ledger_load_next(&entry.ledger, &overview->listing, &overview->next_row, &error))
            session_warn(core, overview->session, error.text);
        else if (entry.ledger.record->removed)
            ledger_clear(&entry.ledger);
        else
            array_append(overview->entries, overview->count, entry);
    }
    fanout_begin(&overview->questions, send_batch, overview);
    for (size_t i = 0; i < overview->count; i++)
        ask_about(core, &overview->entries[i], &overview->probed);
    fanout_finish(core, &overview->questions, NULL);
}

static void listed(struct core *core, struct query *query)
{
    struct overview *overview = memory_new(struct overview);
    *overview = (struct overview){
        .core = core,
        .session = query->owner,
        .listing = {.catalog = query->catalog, .rows = query->rows, .row_count = query->row_count}};
    query->rows = NULL;
    query->row_count = 0;
    if (query->error.code)
        finish(core, overview, &query->error);
    else
        begin_batch(core, overview);
}

void list_jobs_begin(struct core *core, struct session *session)
{
    if (!selection_choose_job(core, session))
        return;
    struct query *query =
        selection_of(session->request)->job
            ? ledger_query(core->catalog, &session->job)
            : ledger_query_all(core->catalog,
                               selection_is_of_everyone(core, session) ? NULL : &session->job.uid);
    emit_query(core, query, listed, session_ref(session));
}
