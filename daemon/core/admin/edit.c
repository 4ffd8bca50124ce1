/*
 * Each is a job_txn. Those that would break a launch are made only to a
 * job that is closed to all launches. If it is not, a takeover closes it, and the job_txn starts
 * again; so a request that is refused fences nobody.
 */
#include "daemon/core/admin/edit.h"

#include <inttypes.h>
#include <stdlib.h>
#include <syslog.h>

#include "common/error.h"
#include "common/scope.h"
#include "daemon/base/memory.h"
#include "daemon/core/admin/selection.h"
#include "daemon/core/cluster/job_txn.h"
#include "daemon/core/replica/local_job.h"
#include "daemon/core/state/state.h"
#include "daemon/core/worker/session.h"
#include "daemon/model/change.h"
#include "daemon/model/history.h"
#include "daemon/model/ledger.h"
#include "daemon/model/message.h"
#include "daemon/model/run.h"
#include "proto/limits.h"

struct job_edit {
    struct session *session;
    const Pb__Selection *selection;
    struct error refusal;
    bool must_close, has_more;
};

static bool is_closed(struct job_edit *edit, const struct change *change)
{
    edit->must_close = !change->record.closed || change->record.launch != 0;
    return !edit->must_close;
}

static bool delete_backup(struct job_edit *edit, struct change *change)
{
    change_delete_backup(change);
    change->record.fingerprint = "";
    return is_closed(edit, change);
}

static bool check_unpinned(const Pb__CommitRecord *commit, struct error *error)
{
    return !commit->pinned || fail(error, ERROR_INVALID,
                                   "checkpoint %" PRIu64 " is pinned; run `epochctl unpin` first",
                                   commit->checkpoint->id);
}

static bool remove_many(struct job_edit *edit, struct change *change)
{
    const char *name = edit->selection->series;
    SCOPED(commit_list_clear) struct commit_list selected = ledger_series(change->ledger, name);
    if (name && selected.count == 0 && !record_series(&change->record, name)->name)
        return fail(&edit->refusal, ERROR_INVALID,
                    "this job has no series \"%s\"; `epochctl ls` shows those it has", name);
    for (size_t i = 0; i < selected.count; i++)
        if (!check_unpinned(selected.commits[i], &edit->refusal))
            return false;
    change_remove_series(change, name);
    if (!name) {
        history_forget(change);
        change->record.removed = true;
        change->record.finished = false;
        change->record.clean_exit = NULL;
    }
    return is_closed(edit, change);
}

static bool roll_back(struct job_edit *edit, struct change *change, const Pb__CommitRecord *to)
{
    if (to->pruned && to->archival != PB__ARCHIVAL__ARCHIVED)
        return fail(&edit->refusal, ERROR_INVALID,
                    "checkpoint %" PRIu64 " has expired, and only its record is left",
                    to->checkpoint->id);
    SCOPED(commit_list_clear)
    struct commit_list series = ledger_series(change->ledger, to->checkpoint->series);
    scoped_memory char *reason = memory_format("rolled back to %" PRIu64, to->checkpoint->id);
    if (to->condition == PB__CONDITION__REJECTED)
        change_set_condition(change, to, PB__CONDITION__GOOD, "");
    change_series(change, to->checkpoint->series)->tries = 0;
    for (size_t i = series.count; series.commits[--i] != to && !edit->has_more;) {
        if (series.commits[i]->condition == PB__CONDITION__REJECTED)
            continue;
        change_set_condition(change, series.commits[i], PB__CONDITION__REJECTED, reason);
        edit->has_more = !change_has_room(change);
    }
    return is_closed(edit, change);
}

static bool set_pinned(struct job_edit *edit, struct change *change, const Pb__CommitRecord *commit,
                       bool pinned)
{
    size_t pins = pinned && commit_is_resumable(commit);
    for (size_t i = 0; pins && i < change->ledger->count; i++) {
        const Pb__CommitRecord *other = change->ledger->commits[i];
        pins += other->pinned && other != commit && commit_is_resumable(other);
    }
    if (pins > LIMIT_PINNED_BACKUPS)
        return fail(&edit->refusal, ERROR_INVALID,
                    "%d backups are pinned, which is the limit; keep more in a series of their own",
                    LIMIT_PINNED_BACKUPS);
    Pb__CommitRecord changed = *commit;
    changed.pinned = pinned;
    change_put(change, &changed);
    return true;
}

static bool change_one(struct job_edit *edit, struct change *change, Pb__Request__BodyCase kind)
{
    const Pb__Selection *selection = edit->selection;
    const Pb__CommitRecord *commit = ledger_require(change->ledger, selection->id, &edit->refusal);
    if (!commit || !commit_check_series(commit, selection->series, &edit->refusal))
        return false;
    if (kind == PB__REQUEST__BODY_ROLL_BACK)
        return roll_back(edit, change, commit);
    if (kind != PB__REQUEST__BODY_REMOVE)
        return set_pinned(edit, change, commit, kind == PB__REQUEST__BODY_PIN);
    change_delete(change, commit);
    return check_unpinned(commit, &edit->refusal);
}

static bool describe(struct core *core, void *owner, struct change *change)
{
    (void)core;
    struct job_edit *edit = owner;
    Pb__Request__BodyCase kind = edit->session->request->body_case;
    edit->has_more = false;
    if (kind == PB__REQUEST__BODY_TAKE_BACK_EXIT)
        return run_take_back_exit(change);
    change_make_final(change);
    if (kind == PB__REQUEST__BODY_PURGE)
        return delete_backup(edit, change);
    if (kind == PB__REQUEST__BODY_REMOVE && !edit->selection->has_id)
        return remove_many(edit, change);
    return change_one(edit, change, kind);
}

static void reconciled(struct core *core, void *session, const struct error *reconcile_error)
{
    (void)reconcile_error;
    session_finish(core, session, NULL);
    session_unref(core, session);
}

static void log_change(struct core *core, const struct job_edit *edit)
{
    const struct session *session = edit->session;
    const Pb__Selection *selection = edit->selection;
    Pb__Request__BodyCase kind = session->request->body_case;
    if (kind == PB__REQUEST__BODY_TAKE_BACK_EXIT)
        return;
    const char *verb = kind == PB__REQUEST__BODY_PIN         ? "pinned"
                       : kind == PB__REQUEST__BODY_UNPIN     ? "unpinned"
                       : kind == PB__REQUEST__BODY_ROLL_BACK ? "rolled back to"
                                                             : "deleted";
    scoped_memory char *object =
        kind == PB__REQUEST__BODY_PURGE ? memory_copy_text("the backup")
        : selection->has_id             ? memory_format("checkpoint %" PRIu64, selection->id)
        : selection->series             ? memory_format("the series \"%s\"", selection->series)
                                        : memory_copy_text("the job");
    emit_log(core, LOG_NOTICE, &session->job, "uid %" PRIu32 " %s %s", session->uid, verb, object);
}

static void edit_job(struct core *core, struct session *session);

static void committed(struct core *core, void *owner, const struct ledger *ledger,
                      const struct error *error)
{
    struct job_edit *edit = owner;
    struct session *session = edit->session;
    if (!ledger || edit->refusal.code) {
        session_finish(core, session, ledger ? &edit->refusal : error);
    } else if (edit->must_close) {
        Pb__CloseJob close_job = MESSAGE(close_job, .session = session->id);
        if (session->state != SESSION_CLOSED)
            emit_to_peer(core, core->settings.node, &session->job, 0,
                         PEER(CLOSE_JOB, close_job, &close_job));
    } else if (edit->has_more) {
        edit_job(core, session);
    } else {
        log_change(core, edit);
        /* Our own excerpt is still on its way here. */
        local_job_reconcile(core, &session->job);
        local_job_await(core, &session->job, &session->progressed, reconciled,
                        session_ref(session));
    }
    session_unref(core, session);
    free(edit);
}

static void edit_job(struct core *core, struct session *session)
{
    static const struct job_txn job_txn = {describe, committed};
    struct job_edit *edit = memory_new(struct job_edit);
    edit->session = session_ref(session);
    edit->selection = selection_of(session->request);
    job_txn_run(core, &session->job, &job_txn, edit);
}

void job_edit_begin(struct core *core, struct session *session)
{
    if (selection_choose_job(core, session))
        edit_job(core, session);
}

void job_edit_closed(struct core *core, struct session *session, const Pb__Answer *answer)
{
    if (answer->failure)
        session_finish_with(core, session, answer->failure);
    else
        edit_job(core, session);
}
