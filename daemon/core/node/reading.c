/*
 * Read the ledger and pick a checkpoint; hold it, here and on its holders; read the ledger again,
 * since only one that is still listed now is sure to be whole; verify or fetch the chief's part.
 * With nothing to pick, wait for the job's record to change. One watch serves all readers of a job.
 */
#include "daemon/core/node/reading.h"

#include <inttypes.h>

#include "common/scope.h"
#include "daemon/core/choice.h"
#include "daemon/core/copies.h"
#include "daemon/core/node/audit.h"
#include "daemon/core/node/held.h"
#include "daemon/core/node/inspect.h"
#include "daemon/core/node/loan.h"
#include "daemon/core/node/order.h"

enum {
    /* A watch is renewed this often, and so outlives its last reader by no more. */
    WATCH_MS = 5000
};

struct reading {
    struct list in_core;
    struct session *session;
    const Pb__Read *request;
    struct ledger ledger; /* empty while it waits */
    struct candidates candidates;
    struct hold *hold;
    size_t pending;
    bool waiting;
    int64_t seen_revision;
};

struct lookout {
    struct list in_core;
    struct job job;
    int64_t revision;
};

static void start(struct core *core, struct reading *reading);
static void try_next(struct core *core, struct reading *reading);

static void let_go(struct core *core, struct reading *reading)
{
    if (reading->hold)
        hold_unref(core, reading->hold);
    reading->hold = NULL;
}

static void free_reading(struct core *core, struct reading *reading)
{
    let_go(core, reading);
    session_unref(core, reading->session);
    candidates_clear(&reading->candidates);
    ledger_clear(&reading->ledger);
    list_remove(&reading->in_core);
    free(reading);
}

static void refuse(struct core *core, struct reading *reading, const struct error *error)
{
    session_finish(core, reading->session, error);
    free_reading(core, reading);
}

static bool follows_on(const struct reading *reading)
{
    return reading->request->choice->which_case == PB__CHOICE__WHICH_AFTER;
}

/* `commit` is NULL if there is none. */
static void give(struct core *core, struct reading *reading, const Pb__CommitRecord *commit,
                 bool ended)
{
    struct session *session = reading->session;
    const Pb__Series *series =
        record_series(reading->ledger.record, reading->request->choice->series);
    uint64_t last_missed = commit ? commit->previous : ended ? series->last_id : 0;
    uint64_t after = follows_on(reading) ? reading->request->choice->after : 0;
    Pb__Restored restored =
        MESSAGE(restored, .has_gap = true, .gap = after && last_missed > after, .has_ended = true,
                .ended = ended, .checkpoint = commit ? commit->checkpoint : NULL);
    struct error note = {0};
    if (reading->candidates.skipped[0])
        error_set(&note, ERROR_NONE, "passed over: %s", reading->candidates.skipped);
    else if (restored.gap)
        error_set(&note, ERROR_NONE,
                  "the checkpoints after %" PRIu64 ", up to %" PRIu64
                  ", went before they were read; have the series keep more",
                  after, last_missed);
    if (note.text[0])
        session_warn(core, session, note.text);
    held_give(core, session, session->state == SESSION_CLOSED ? NULL : reading->hold, &restored);
    free_reading(core, reading);
}

static void watch(struct core *core, const struct job *job, int64_t revision);

static void job_seen(struct core *core, struct query *query)
{
    scoped_memory struct lookout *lookout = query->owner;
    list_remove(&lookout->in_core);
    list_each (struct reading, reading, &core->readings, in_core) {
        if (!reading->waiting || !job_equal(&reading->session->job, &lookout->job))
            continue;
        reading->session->moved = true;
        if (core->stopping)
            continue;
        if (query->error.code || query_found_revision(query) != reading->seen_revision)
            start(core, reading);
        else
            watch(core, &lookout->job, reading->seen_revision);
    }
}

static struct lookout *find_lookout(struct core *core, const struct job *job, int64_t revision)
{
    list_each (struct lookout, lookout, &core->lookouts, in_core)
        if (lookout->revision == revision && job_equal(&lookout->job, job))
            return lookout;
    return NULL;
}

static void watch(struct core *core, const struct job *job, int64_t revision)
{
    if (find_lookout(core, job, revision))
        return;
    struct lookout *lookout = memory_new(struct lookout);
    *lookout = (struct lookout){.job = *job, .revision = revision};
    list_append(&core->lookouts, &lookout->in_core);
    struct query *query = ledger_watch_record(core->catalog, job);
    query->revision = revision;
    query->wait_ms = WATCH_MS;
    emit_query(core, query, job_seen, lookout);
}

/* A reader may have been started beside a new run under an old name. */
static bool has_ended(const struct reading *reading)
{
    const Pb__JobRecord *record = reading->ledger.record;
    if (record && record->removed)
        return follows_on(reading) && reading->request->choice->after != 0;
    return record && record->finished &&
           (record->launch == record->finished_launch || record->launch == 0);
}

static void find_none(struct core *core, struct reading *reading)
{
    bool ended = has_ended(reading);
    if (!follows_on(reading) && reading->candidates.skipped[0]) {
        struct error error;
        error_set(&error, ERROR_LOST, "no such checkpoint is usable: %s",
                  reading->candidates.skipped);
        refuse(core, reading, &error);
    } else if (ended || reading->request->wait_ms == 0) {
        give(core, reading, NULL, ended);
    } else {
        reading->waiting = true;
        reading->seen_revision = reading->ledger.revision;
        ledger_clear(&reading->ledger);
        watch(core, &reading->session->job, reading->seen_revision);
    }
}

static void verified(struct core *core, void *owner, struct hold *hold, const struct error *error)
{
    struct reading *reading = owner;
    const Pb__Checkpoint *checkpoint = hold->commit->checkpoint;
    if (!error->code) {
        give(core, reading, hold->commit, false);
    } else if (error->code == ERROR_LOST) {
        candidates_note_skipped(&reading->candidates, checkpoint, "is damaged", error->text);
        try_next(core, reading);
    } else {
        struct error named;
        error_set(&named, error->code, "cannot read checkpoint %" PRIu64 " now: %s", checkpoint->id,
                  error->text);
        refuse(core, reading, &named);
    }
}

static void ledger_read_again(struct core *core, struct query *query)
{
    struct reading *reading = query->owner;
    struct hold *hold = reading->hold;
    struct error error;
    if (!ledger_load(&reading->ledger, query, &error)) {
        refuse(core, reading, &error);
        return;
    }
    const Pb__CommitRecord *now = ledger_find(&reading->ledger, hold->commit->checkpoint->id);
    if (now && message_equal(now, hold->commit))
        hold_verify(core, hold, &(uint32_t){CHIEF_PART}, 1, &reading->session->moved, verified,
                    reading);
    else
        start(core, reading);
}

static void count_down(struct core *core, struct reading *reading)
{
    if (--reading->pending == 0)
        emit_query(core, ledger_query(core->catalog, &reading->session->job), ledger_read_again,
                   reading);
}

/* A node that does not answer has only its copies to lose us. */
static void lent(struct core *core, void *reading, uint64_t node, const Pb__Report *report,
                 const struct error *error)
{
    (void)node;
    (void)report;
    (void)error;
    count_down(core, reading);
}

/* Files that were here before may be a repair's, which the catalog has yet to show. */
static void surveyed(struct core *core, struct task *task)
{
    struct reading *reading = task->owner;
    struct checkpoint_ref ref = checkpoint_ref_of(reading->hold->commit->checkpoint);
    if (task->error.code || survey_find(&task->survey, ref))
        reading->hold->doomed = false;
    count_down(core, reading);
}

static void secure(struct core *core, struct reading *reading, const Pb__CommitRecord *commit)
{
    struct hold *hold = reading->hold = hold_new(core, &reading->session->job, commit);
    reading->pending =
        1 + loans_ask(core, hold, &(struct errand_owner){.done = lent, .owner = reading});
    /* What is fetched for this reader alone goes with it. An order to keep it takes that back. */
    hold->doomed = !commit_holding(commit, core->settings.node) && hold_is_alone(core, hold) &&
                   !orders_are_taking_stock(core);
    if (hold->doomed)
        emit_task(core, TASK_SURVEY_JOB, &hold->job, surveyed, reading);
    else
        count_down(core, reading);
}

static void try_next(struct core *core, struct reading *reading)
{
    let_go(core, reading);
    const Pb__CommitRecord *commit = candidates_next(&reading->candidates, &reading->ledger);
    while (commit && reading->request->peek && commit->condition != PB__CONDITION__GOOD) {
        candidates_note_skipped(&reading->candidates, commit->checkpoint, "is damaged",
                                commit->reason);
        commit = candidates_next(&reading->candidates, &reading->ledger);
    }
    if (!commit || reading->session->state == SESSION_CLOSED) {
        find_none(core, reading);
    } else if (reading->request->peek) {
        audit_send_row(core, reading->session, commit, NULL);
        give(core, reading, commit, false);
    } else {
        secure(core, reading, commit);
    }
}

static void ledger_read(struct core *core, struct query *query)
{
    struct reading *reading = query->owner;
    const Pb__Choice *choice = reading->request->choice;
    struct ledger *ledger = &reading->ledger;
    struct error error;
    if (ledger_load(ledger, query, &error) &&
        candidates_list(&reading->candidates, ledger, choice,
                        record_series(ledger->record, choice->series)->policy, &error))
        try_next(core, reading);
    else
        refuse(core, reading, &error);
}

static void start(struct core *core, struct reading *reading)
{
    reading->waiting = false;
    emit_query(core, ledger_query(core->catalog, &reading->session->job), ledger_read, reading);
}

void reading_begin(struct core *core, struct session *session)
{
    struct error error;
    if (!inspect_select_job(core, session))
        return;
    if (!session->request->read->peek && !session_check_is_served(core, session, &error)) {
        session_finish(core, session, &error);
        return;
    }
    struct reading *reading = memory_new(struct reading);
    *reading = (struct reading){.session = session_ref(session), .request = session->request->read};
    list_append(&core->readings, &reading->in_core);
    start(core, reading);
}

void readings_tick(struct core *core)
{
    list_each (struct reading, reading, &core->readings, in_core) {
        const struct session *session = reading->session;
        if (!reading->waiting ||
            (session->state != SESSION_CLOSED &&
             core->now.steady_ms - session->asked_ms < reading->request->wait_ms))
            continue;
        struct error error;
        error_set(&error, ERROR_TIMEOUT, "waited %g s for a checkpoint in the series \"%s\"%s",
                  (double)reading->request->wait_ms / 1000, reading->request->choice->series,
                  reading->seen_revision == REVISION_NONE ? "; there is no job of this name yet"
                                                          : "");
        refuse(core, reading, &error);
    }
}
