/*
 * Each is an amendment. Those that would pull the ground from under a launch are made only to a
 * job that is closed to all launches. If it is not, it is seized, and the amendment starts again;
 * so a request that is refused fences nobody.
 */
#include "daemon/core/node/curation.h"

#include <inttypes.h>

#include "common/scope.h"
#include "daemon/core/cluster/amend.h"
#include "daemon/core/history.h"
#include "daemon/core/node/inspect.h"
#include "daemon/core/node/shelf.h"
#include "daemon/core/run.h"

struct curation {
    struct session *session;
    const Pb__Selection *selection;
    struct error refusal;
    bool must_seize, has_more;
    struct nodes former_holders;
};

static bool have_to_ourselves(struct curation *curation, const struct change *change)
{
    curation->must_seize = !change->record.closed || change->record.launch != 0;
    return !curation->must_seize;
}

static bool delete_backup(struct curation *curation, struct change *change)
{
    change_delete_backup(change);
    change->record.fingerprint = "";
    return have_to_ourselves(curation, change);
}

static bool check_unpinned(const Pb__CommitRecord *commit, struct error *error)
{
    return !commit->pinned || fail(error, ERROR_INVALID,
                                   "checkpoint %" PRIu64 " is pinned; run `epochctl unpin` first",
                                   commit->checkpoint->id);
}

static bool remove_many(struct curation *curation, struct change *change)
{
    const char *name = curation->selection->series;
    SCOPED(lineup_clear) struct lineup doomed = ledger_lineup(change->ledger, name);
    if (name && doomed.count == 0 && !record_series(&change->record, name)->name)
        return fail(&curation->refusal, ERROR_INVALID,
                    "this job has no series \"%s\"; `epochctl ls` shows those it has", name);
    for (size_t i = 0; i < doomed.count; i++)
        if (!check_unpinned(doomed.commits[i], &curation->refusal))
            return false;
    change_remove_series(change, name);
    if (!name) {
        history_forget(change);
        change->record.removed = true;
        change->record.finished = false;
        change->record.clean_exit = NULL;
    }
    return have_to_ourselves(curation, change);
}

static bool roll_back(struct curation *curation, struct change *change, const Pb__CommitRecord *to)
{
    if (to->pruned && to->archival != PB__ARCHIVAL__ARCHIVED)
        return fail(&curation->refusal, ERROR_INVALID,
                    "checkpoint %" PRIu64 " has expired, and only its record is left",
                    to->checkpoint->id);
    SCOPED(lineup_clear)
    struct lineup series = ledger_lineup(change->ledger, to->checkpoint->series);
    scoped_memory char *reason = memory_format("rolled back to %" PRIu64, to->checkpoint->id);
    if (to->condition == PB__CONDITION__REJECTED)
        change_set_condition(change, to, PB__CONDITION__GOOD, "");
    change_series(change, to->checkpoint->series)->tries = 0;
    for (size_t i = series.count; series.commits[--i] != to && !curation->has_more;) {
        if (series.commits[i]->condition == PB__CONDITION__REJECTED)
            continue;
        change_set_condition(change, series.commits[i], PB__CONDITION__REJECTED, reason);
        curation->has_more = !change_has_room(change);
    }
    return have_to_ourselves(curation, change);
}

static bool set_pinned(struct curation *curation, struct change *change,
                       const Pb__CommitRecord *commit, bool pinned)
{
    size_t pins = pinned && commit_is_resumable(commit);
    for (size_t i = 0; pins && i < change->ledger->count; i++) {
        const Pb__CommitRecord *other = change->ledger->commits[i];
        pins += other->pinned && other != commit && commit_is_resumable(other);
    }
    if (pins > LIMIT_PINNED_BACKUPS)
        return fail(&curation->refusal, ERROR_INVALID,
                    "%d backups are pinned, which is the limit; keep more in a series of their own",
                    LIMIT_PINNED_BACKUPS);
    Pb__CommitRecord changed = *commit;
    changed.pinned = pinned;
    change_put(change, &changed);
    return true;
}

static bool change_one(struct curation *curation, struct change *change, Pb__Request__BodyCase kind)
{
    const Pb__Selection *selection = curation->selection;
    const Pb__CommitRecord *commit =
        ledger_require(change->ledger, selection->id, &curation->refusal);
    if (!commit || !commit_check_series(commit, selection->series, &curation->refusal))
        return false;
    if (kind == PB__REQUEST__BODY_ROLL_BACK)
        return roll_back(curation, change, commit);
    if (kind != PB__REQUEST__BODY_REMOVE)
        return set_pinned(curation, change, commit, kind == PB__REQUEST__BODY_PIN);
    change_delete(change, commit);
    return check_unpinned(commit, &curation->refusal);
}

static bool describe(struct core *core, void *owner, struct change *change)
{
    (void)core;
    struct curation *curation = owner;
    Pb__Request__BodyCase kind = curation->session->request->body_case;
    curation->has_more = false;
    ledger_add_holders(change->ledger, &curation->former_holders);
    change_make_final(change);
    if (kind == PB__REQUEST__BODY_PURGE)
        return delete_backup(curation, change);
    if (kind == PB__REQUEST__BODY_REMOVE && !curation->selection->has_id)
        return remove_many(curation, change);
    return change_one(curation, change, kind);
}

static void swept(struct core *core, void *session, const struct error *patrol_error)
{
    (void)patrol_error;
    session_finish(core, session, NULL);
    session_unref(core, session);
}

static void log_change(struct core *core, const struct curation *curation)
{
    const struct session *session = curation->session;
    const Pb__Selection *selection = curation->selection;
    Pb__Request__BodyCase kind = session->request->body_case;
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

static void amend_job(struct core *core, struct session *session);

static void amended(struct core *core, void *owner, const struct ledger *ledger,
                    const struct error *error)
{
    struct curation *curation = owner;
    struct session *session = curation->session;
    if (!ledger || curation->refusal.code) {
        session_finish(core, session, ledger ? &curation->refusal : error);
    } else if (curation->must_seize) {
        Pb__Seize seize = MESSAGE(seize, .session = session->id);
        if (session->state != SESSION_CLOSED)
            emit_to_peer(core, core->settings.node, &session->job, 0, PEER(SEIZE, seize, &seize));
    } else {
        nodes_add(&curation->former_holders, core->settings.node);
        shelf_announce(core, &session->job, ledger, &curation->former_holders);
        if (curation->has_more) {
            amend_job(core, session);
        } else {
            log_change(core, curation);
            /* Our own copy of the mark is still on its way here. */
            shelf_patrol(core, &session->job);
            shelf_await(core, &session->job, &session->moved, swept, session_ref(session));
        }
    }
    session_unref(core, session);
    nodes_clear(&curation->former_holders);
    free(curation);
}

static void amend_job(struct core *core, struct session *session)
{
    static const struct amendment amendment = {describe, amended};
    struct curation *curation = memory_new(struct curation);
    curation->session = session_ref(session);
    curation->selection = inspect_selection(session->request);
    amend(core, &session->job, &amendment, curation);
}

void curation_begin(struct core *core, struct session *session)
{
    if (inspect_select_job(core, session))
        amend_job(core, session);
}

void curation_seized(struct core *core, struct session *session, const Pb__Answer *answer)
{
    if (answer->failure)
        session_finish_with(core, session, answer->failure);
    else
        amend_job(core, session);
}
