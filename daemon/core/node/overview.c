#include "daemon/core/node/overview.h"

#include "common/scope.h"
#include "daemon/core/cluster/errand.h"
#include "daemon/core/cluster/roster.h"
#include "daemon/core/history.h"
#include "daemon/core/node/inspect.h"
#include "daemon/core/run.h"
#include "daemon/core/summary.h"

struct overview {
    struct core *core;
    struct session *session;
    size_t pending;
    struct entry {
        struct overview *overview;
        struct ledger ledger;
        Pb__Census *census; /* NULL unless it is running */
        bool answered;      /* by its coordinator */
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
           !roster_is_gone(core, record->coordinator);
}

static void send_rows(struct core *core, struct overview *overview, const struct entry *entry)
{
    struct session *session = overview->session;
    const Pb__Census *census = entry->census ? entry->census : &(Pb__Census)PB__CENSUS__INIT;
    Pb__JobRow row = summary_row(core, &entry->ledger);
    row.has_run_ended = true;
    row.run_ended = run_has_ended(&entry->ledger);
    if (entry->census) {
        row.state = census->forming ? "starting" : "running";
        row.workers = census->workers;
        row.health = census->health;
    } else if (!entry->answered && may_be_running(core, entry->ledger.record)) {
        row.state = "unknown";
    }
    session_send(core, session, REPLY(JOB_ROW, job_row, &row));
    if (!session_is_serving(session, PB__REQUEST__BODY_DESCRIBE_JOBS))
        return;
    for (size_t i = 0; i < census->n_ranks; i++)
        session_send(core, session, REPLY(RANK_ROW, rank_row, census->ranks[i]));
    history_visit(entry->ledger.record, census->failures, census->n_failures, send_event, overview);
}

static void count_down(struct core *core, struct overview *overview, const struct error *error)
{
    if (--overview->pending > 0)
        return;
    for (struct entry *entry = overview->entries; overview->count-- > 0; entry++) {
        send_rows(core, overview, entry);
        ledger_clear(&entry->ledger);
        message_free(entry->census);
    }
    session_finish(core, overview->session, error);
    session_unref(core, overview->session);
    free(overview->entries);
    free(overview);
}

/* A node that does not answer is then down in the roster. */
static void answered(struct core *core, void *owner, uint64_t node, const Pb__Report *report,
                     const struct error *error)
{
    (void)error;
    struct entry *entry = owner;
    entry->answered |= report && node == entry->ledger.record->coordinator;
    if (report && report->census && report->census->workers && !entry->census)
        entry->census = message_copy(report->census);
    count_down(core, entry->overview, NULL);
}

/* A node that is known to be down could keep the operator waiting, and is being probed anyway. */
static void ask(struct core *core, struct entry *entry, uint64_t node, Pb__Peer *question)
{
    if (!node || roster_is_down(core, node))
        return;
    const Pb__JobRecord *record = entry->ledger.record;
    struct job job;
    job_init(&job, record->uid, record->name);
    question->attempt = record->attempt;
    entry->overview->pending++;
    errand_send(core, node, &job, question,
                &(struct errand_owner){.done = answered, .owner = entry});
}

static void ask_about(struct core *core, struct entry *entry, struct nodes *probed)
{
    ask(core, entry, entry->ledger.record->coordinator, PEER(CENSUS, census, EMPTY_MESSAGE));
    const Pb__CommitRecord *newest = summary_newest(&entry->ledger);
    for (size_t i = 0; newest && i < newest->n_holdings; i++) {
        uint64_t holder = newest->holdings[i]->node;
        if (!nodes_contain(probed, holder))
            ask(core, entry, holder, PEER(PROBE, probe, EMPTY_MESSAGE));
        nodes_add(probed, holder);
    }
}

static void listed(struct core *core, struct query *query)
{
    struct overview *overview = memory_new(struct overview);
    *overview = (struct overview){.core = core, .session = query->owner, .pending = 1};
    for (size_t next = 0; next < query->row_count;) {
        struct entry entry = {.overview = overview};
        struct error error;
        if (!ledger_load_next(&entry.ledger, query, &next, &error))
            session_warn(core, overview->session, error.text);
        else if (entry.ledger.record->removed)
            ledger_clear(&entry.ledger);
        else
            array_append(overview->entries, overview->count, entry);
    }
    SCOPED(nodes_clear) struct nodes probed = {0};
    for (size_t i = 0; i < overview->count; i++)
        ask_about(core, &overview->entries[i], &probed);
    count_down(core, overview, &query->error);
}

void overview_begin(struct core *core, struct session *session)
{
    if (!inspect_select_job(core, session))
        return;
    struct query *query =
        inspect_selection(session->request)->job
            ? ledger_query(core->catalog, &session->job)
            : ledger_query_all(core->catalog,
                               inspect_is_of_everyone(core, session) ? NULL : &session->job.uid);
    emit_query(core, query, listed, session_ref(session));
}
