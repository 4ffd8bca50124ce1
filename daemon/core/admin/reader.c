/*
 * Read the ledger and pick a checkpoint; lease it, here and on its holders; read the ledger again,
 * since only one that is still listed now is sure to be whole; verify or fetch the chief's part.
 * With nothing to pick, wait for the job's record to change. One watch serves all readers of a job.
 */
#include "daemon/core/admin/reader.h"

#include <inttypes.h>
#include <stdlib.h>

#include "common/error.h"
#include "common/scope.h"
#include "daemon/base/list.h"
#include "daemon/base/memory.h"
#include "daemon/core/admin/list_checkpoints.h"
#include "daemon/core/admin/selection.h"
#include "daemon/core/replica/inventory.h"
#include "daemon/core/replica/lease.h"
#include "daemon/core/replica/remote_lease.h"
#include "daemon/core/replica/verify.h"
#include "daemon/core/state/fanout.h"
#include "daemon/core/state/read_ledger.h"
#include "daemon/core/state/state.h"
#include "daemon/core/worker/checkpoint_access.h"
#include "daemon/core/worker/session.h"
#include "daemon/model/candidates.h"
#include "daemon/model/copies.h"
#include "daemon/model/layout.h"
#include "daemon/model/ledger.h"
#include "daemon/model/message.h"
#include "daemon/model/query.h"
#include "daemon/model/task.h"

enum {
    /* A watch is renewed this often, and so outlives its last reader by no more. */
    WATCH_MS = 5000
};

struct reader {
    struct list in_core;
    struct session *session;
    const Pb__Read *request;
    struct ledger ledger; /* empty while it waits */
    struct candidates candidates;
    struct lease *lease;
    struct fanout leasing;
    bool waiting;
    int64_t seen_revision;
    struct error outage; /* of the catalog, which it waits out */
    int64_t retry_at_ms;
};

struct record_watch {
    struct list in_core;
    struct job job;
    int64_t revision;
};

static void start(struct core *core, struct reader *reader);
static void try_next(struct core *core, struct reader *reader);

static void release(struct core *core, struct reader *reader)
{
    if (reader->lease)
        lease_unref(core, reader->lease);
    reader->lease = NULL;
}

static void free_reader(struct core *core, struct reader *reader)
{
    release(core, reader);
    session_unref(core, reader->session);
    candidates_clear(&reader->candidates);
    ledger_clear(&reader->ledger);
    list_remove(&reader->in_core);
    free(reader);
}

static void refuse(struct core *core, struct reader *reader, const struct error *error)
{
    session_finish(core, reader->session, error);
    free_reader(core, reader);
}

static bool follows_on(const struct reader *reader)
{
    return reader->request->choice->which_case == PB__CHOICE__WHICH_AFTER;
}

/* `commit` is NULL if there is none. */
static void give(struct core *core, struct reader *reader, const Pb__CommitRecord *commit,
                 bool ended)
{
    struct session *session = reader->session;
    const Pb__Series *series =
        record_series(reader->ledger.record, reader->request->choice->series);
    uint64_t last_missed = commit ? commit->previous : ended ? series->last_id : 0;
    uint64_t after = follows_on(reader) ? reader->request->choice->after : 0;
    Pb__Restored restored =
        MESSAGE(restored, .has_gap = true, .gap = after && last_missed > after, .has_ended = true,
                .ended = ended, .checkpoint = commit ? commit->checkpoint : NULL);
    struct error note = {0};
    if (reader->candidates.skipped[0])
        error_set(&note, ERROR_NONE, "skipped: %s", reader->candidates.skipped);
    else if (restored.gap)
        error_set(&note, ERROR_NONE,
                  "the checkpoints after %" PRIu64 ", up to %" PRIu64
                  ", went before they were read; have the series keep more",
                  after, last_missed);
    if (note.text[0])
        session_warn(core, session, note.text);
    checkpoint_give(core, session, session->state == SESSION_CLOSED ? NULL : reader->lease,
                    &restored);
    free_reader(core, reader);
}

static void watch(struct core *core, const struct job *job, int64_t revision);

static void job_seen(struct core *core, struct query *query)
{
    scoped_memory struct record_watch *record_watch = query->owner;
    list_remove(&record_watch->in_core);
    list_each (struct reader, reader, &core->readers, in_core) {
        if (!reader->waiting || reader->outage.code ||
            !job_equal(&reader->session->job, &record_watch->job))
            continue;
        reader->session->progressed = true;
        if (core->stopping)
            continue;
        if (query->error.code || query_found_revision(query) != reader->seen_revision)
            start(core, reader);
        else
            watch(core, &record_watch->job, reader->seen_revision);
    }
}

static struct record_watch *find_watch(struct core *core, const struct job *job, int64_t revision)
{
    list_each (struct record_watch, record_watch, &core->record_watches, in_core)
        if (record_watch->revision == revision && job_equal(&record_watch->job, job))
            return record_watch;
    return NULL;
}

static void watch(struct core *core, const struct job *job, int64_t revision)
{
    if (find_watch(core, job, revision))
        return;
    struct record_watch *record_watch = memory_new(struct record_watch);
    *record_watch = (struct record_watch){.job = *job, .revision = revision};
    list_append(&core->record_watches, &record_watch->in_core);
    struct query *query = ledger_watch_record(core->catalog, job);
    query->revision = revision;
    query->wait_ms = WATCH_MS;
    emit_query(core, query, job_seen, record_watch);
}

/* A reader may have been started beside a new run under an old name. */
static bool has_ended(const struct reader *reader)
{
    const Pb__JobRecord *record = reader->ledger.record;
    if (record && record->removed)
        return follows_on(reader) && reader->request->choice->after != 0;
    return record && record->finished &&
           (record->launch == record->finished_launch || record->launch == 0);
}

static void find_none(struct core *core, struct reader *reader)
{
    bool ended = has_ended(reader);
    if (!follows_on(reader) && reader->candidates.skipped[0]) {
        struct error error;
        error_set(&error, ERROR_LOST, "no such checkpoint is usable: %s",
                  reader->candidates.skipped);
        refuse(core, reader, &error);
    } else if (ended || reader->request->wait_ms == 0) {
        give(core, reader, NULL, ended);
    } else {
        reader->waiting = true;
        reader->seen_revision = reader->ledger.revision;
        ledger_clear(&reader->ledger);
        watch(core, &reader->session->job, reader->seen_revision);
    }
}

static void verified(struct core *core, void *owner, struct lease *lease, const struct error *error)
{
    struct reader *reader = owner;
    const Pb__Checkpoint *checkpoint = lease->commit->checkpoint;
    if (!error->code) {
        give(core, reader, lease->commit, false);
    } else if (error->code == ERROR_LOST) {
        candidates_note_skipped(&reader->candidates, checkpoint, "is damaged", error->text);
        try_next(core, reader);
    } else {
        struct error named;
        error_set(&named, error->code, "cannot read checkpoint %" PRIu64 " now: %s", checkpoint->id,
                  error->text);
        refuse(core, reader, &named);
    }
}

static void ledger_read_again(struct core *core, void *owner, struct ledger *ledger,
                              const struct error *error)
{
    struct reader *reader = owner;
    struct lease *lease = reader->lease;
    if (error->code) {
        refuse(core, reader, error);
        return;
    }
    ledger_take(&reader->ledger, ledger);
    const Pb__CommitRecord *now = ledger_find(&reader->ledger, lease->commit->checkpoint->id);
    if (now && message_equal(now, lease->commit))
        lease_verify(core, lease, &(uint32_t){CHIEF_PART}, 1, &reader->session->progressed,
                     verified, reader);
    else
        start(core, reader);
}

/* A node that has not granted its lease has only its copies to lose us. */
static void leased(struct core *core, void *owner, const struct error *error)
{
    (void)error;
    struct reader *reader = owner;
    read_ledger(core, core->catalog, &reader->session->job, ledger_read_again, reader);
}

/* Files that were here before may be a repair's, which the catalog has yet to show. */
static void scanned(struct core *core, struct task *task)
{
    struct reader *reader = task->owner;
    struct checkpoint_ref ref = checkpoint_ref_of(reader->lease->commit->checkpoint);
    if (task->error.code || scan_find(&task->scan, ref))
        reader->lease->remove_on_release = false;
    fanout_finish(core, &reader->leasing, NULL);
}

static void acquire(struct core *core, struct reader *reader, const Pb__CommitRecord *commit)
{
    struct lease *lease = reader->lease = lease_new(core, &reader->session->job, commit);
    fanout_begin(&reader->leasing, leased, reader);
    remote_leases_acquire(core, lease, &reader->leasing);
    /* What is fetched for this reader alone goes with it. A request to store it takes that back. */
    lease->remove_on_release = !commit_holding(commit, core->settings.node) &&
                               lease_is_alone(core, lease) && !inventory_is_running(core);
    if (lease->remove_on_release)
        emit_task(core, TASK_SCAN_JOB, &lease->job, scanned, reader);
    else
        fanout_finish(core, &reader->leasing, NULL);
}

static void try_next(struct core *core, struct reader *reader)
{
    release(core, reader);
    const Pb__CommitRecord *commit = candidates_next(&reader->candidates, &reader->ledger);
    while (commit && reader->request->peek && commit->condition != PB__CONDITION__GOOD) {
        candidates_note_skipped(&reader->candidates, commit->checkpoint, "is damaged",
                                commit->reason);
        commit = candidates_next(&reader->candidates, &reader->ledger);
    }
    if (!commit || reader->session->state == SESSION_CLOSED) {
        find_none(core, reader);
    } else if (reader->request->peek) {
        list_checkpoints_send_row(core, reader->session, commit, NULL);
        give(core, reader, commit, false);
    } else {
        acquire(core, reader, commit);
    }
}

static void ledger_read(struct core *core, void *owner, struct ledger *ledger,
                        const struct error *error)
{
    struct reader *reader = owner;
    const Pb__Choice *choice = reader->request->choice;
    struct error failure = *error;
    ledger_take(&reader->ledger, ledger);
    reader->outage.code = ERROR_NONE;
    if (failure.code == ERROR_UNAVAILABLE && reader->request->wait_ms &&
        core->catalog_failed_ms == core->now.steady_ms) {
        reader->outage = failure;
        reader->waiting = true;
        reader->retry_at_ms = core->now.steady_ms + IDLE_TICK_MS;
    } else if (!failure.code &&
               candidates_list(&reader->candidates, &reader->ledger, choice,
                               record_series(reader->ledger.record, choice->series)->policy,
                               &failure))
        try_next(core, reader);
    else
        refuse(core, reader, &failure);
}

static void start(struct core *core, struct reader *reader)
{
    reader->waiting = false;
    read_ledger(core, core->catalog, &reader->session->job, ledger_read, reader);
}

void reader_begin(struct core *core, struct session *session)
{
    struct error error;
    if (!selection_choose_job(core, session))
        return;
    if (!session->request->read->peek && !session_check_is_served(core, session, &error)) {
        session_finish(core, session, &error);
        return;
    }
    struct reader *reader = memory_new(struct reader);
    *reader = (struct reader){.session = session_ref(session), .request = session->request->read};
    list_append(&core->readers, &reader->in_core);
    start(core, reader);
}

void readers_tick(struct core *core)
{
    list_each (struct reader, reader, &core->readers, in_core) {
        const struct session *session = reader->session;
        if (!reader->waiting)
            continue;
        if (session->state != SESSION_CLOSED &&
            core->now.steady_ms - session->asked_ms < reader->request->wait_ms) {
            reader->session->progressed |= reader->outage.code != ERROR_NONE;
            if (reader->outage.code && core->now.steady_ms >= reader->retry_at_ms)
                start(core, reader);
            continue;
        }
        struct error error;
        error_set(&error, ERROR_TIMEOUT, "waited %g s for a checkpoint in the series \"%s\"%s",
                  (double)reader->request->wait_ms / 1000, reader->request->choice->series,
                  reader->seen_revision == REVISION_NONE ? "; there is no job of this name yet"
                                                         : "");
        if (reader->outage.code)
            error = reader->outage;
        refuse(core, reader, &error);
    }
}
