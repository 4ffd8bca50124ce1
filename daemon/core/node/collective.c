#include "daemon/core/node/collective.h"

#include <inttypes.h>

#include "daemon/core/copies.h"
#include "daemon/core/ledger.h"
#include "daemon/core/node/hold.h"
#include "daemon/core/node/shelf.h"
#include "proto/scope.h"

void collective_call(struct core *core, struct session *session)
{
    Pb__Call call = MESSAGE(call, .rank = session->rank, .round = session->crew->round);
    if (session_is_serving(session, PB__REQUEST__BODY_RESTORE)) {
        call.what_case = PB__CALL__WHAT_RESTORE;
        call.restore = session->request->restore;
    } else {
        call.what_case = PB__CALL__WHAT_DELETE_BACKUP;
        call.delete_backup = session->request->delete_backup;
    }
    session->in_call = true;
    session->call_attempt = session->crew->attempt;
    session->call_round = call.round;
    crew_send(core, session->crew, PEER(CALL, call, &call));
}

static void checked(struct core *core, void *owner, struct hold *hold, const struct error *error)
{
    struct crew *crew = owner;
    /* Otherwise the coordinator has moved on without this answer. */
    if (hold == crew->candidate) {
        Pb__Checked checked =
            MESSAGE(checked, .round = crew->round, .id = hold->commit->checkpoint->id,
                    .failure = WIRE_ERROR(error));
        crew_send(core, crew, PEER(CHECKED, checked, &checked));
    }
    crew_unref(core, crew);
}

void collective_check(struct core *core, struct crew *crew, const Pb__Check *check)
{
    crew->round = check->round;
    crew_set_candidate(core, crew, hold_new(core, &crew->job, check->commit));
    crew->candidate->chief_source = check->chief_source;
    hold_verify(core, crew->candidate, check->parts, check->n_parts, &crew->moved, checked,
                crew_ref(crew));
}

/* The caller frees the path. */
static Pb__Shard locate_shard(const struct core *core, const struct hold *hold, uint32_t rank)
{
    uint32_t part = part_of_shard(rank);
    return (Pb__Shard)MESSAGE(shard, .path = hold_part_path(core, hold, part),
                              .empty = !commit_has_part(hold->commit, part));
}

static void reply_restored(struct core *core, struct session *session, struct hold *hold)
{
    Pb__Restored restored = PB__RESTORED__INIT;
    Pb__Shard shard = PB__SHARD__INIT;
    if (hold) {
        holds_add(core, session, hold);
        if (hold->mended)
            session_warn(core, session, hold->mended);
        restored.checkpoint = hold->commit->checkpoint;
        restored.path = hold_part_path(core, hold, CHIEF_PART);
    }
    if (hold && bitset_has(&hold->verified, part_of_shard(session->rank))) {
        shard = locate_shard(core, hold, session->rank);
        restored.own_shard = &shard;
    }
    session_reply(core, session, REPLY(RESTORED, restored, &restored));
    free(restored.path);
    free(shard.path);
}

static void backup_removed(struct core *core, void *session, const struct error *patrol_error)
{
    (void)patrol_error;
    session_finish(core, session, NULL);
    session_unref(core, session);
}

/* The worker keeps the same count, for a daemon that has restarted and lost ours. */
static void bring_in_step(struct core *core, struct session *session, const Pb__Outcome *outcome)
{
    Pb__Resume *resume = session->terms->resume;
    session->next_save = outcome->next_save;
    resume->must_restore = false;
    resume->restored_id = outcome->restored ? session->crew->candidate->commit->checkpoint->id : 0;
    session_send(core, session, REPLY(NEXT_SAVE, next_save, outcome->next_save));
}

static void end_call(struct core *core, struct session *session, const Pb__Outcome *outcome)
{
    if (outcome->warning)
        session_warn(core, session, outcome->warning);
    if (outcome->failure) {
        session_finish_with(core, session, outcome->failure);
        return;
    }
    /* It came back after the checks were over. */
    if (outcome->restored && !session->crew->candidate) {
        struct error missed;
        error_set(&missed, ERROR_PEER_LOST, "this node was out of reach during the restore");
        session_finish(core, session, &missed);
        return;
    }
    bring_in_step(core, session, outcome);
    if (outcome->deleted) {
        holds_release_all(core, session);
        shelf_patrol(core, &session->job);
        shelf_await(core, &session->job, &session->moved, backup_removed, session_ref(session));
    } else {
        reply_restored(core, session, outcome->restored ? session->crew->candidate : NULL);
    }
}

void collective_outcome(struct core *core, struct crew *crew, const Pb__Outcome *outcome)
{
    crew->round = outcome->round + 1;
    list_each (struct session, session, &crew->sessions, in_crew) {
        if (session->in_call && session->state == SESSION_WORKING)
            end_call(core, session, outcome);
        session->in_call = false;
    }
    crew_set_candidate(core, crew, NULL);
}

static void shard_verified(struct core *core, void *owner, struct hold *hold,
                           const struct error *error)
{
    struct session *session = owner;
    if (error->code) {
        struct error named;
        error_set(&named, error->code,
                  "cannot use checkpoint %" PRIu64 ": %s; reject it to move to the one before",
                  hold->commit->checkpoint->id, error->text);
        emit_log(core, LOG_ERR, &session->job, "%s", named.text);
        session_finish(core, session, &named);
    } else {
        Pb__Shard shard = locate_shard(core, hold, session->request->open_shard->rank);
        session_reply(core, session, REPLY(SHARD, shard, &shard));
        free(shard.path);
    }
    session_unref(core, session);
}

static void open_shard(struct core *core, struct session *session, hold_verified *done);

static void ledger_read(struct core *core, struct query *query)
{
    struct session *session = query->owner;
    struct hold *hold = holds_find(session, session->request->open_shard->id);
    SCOPED(ledger_clear) struct ledger ledger = {0};
    struct error ignored;
    const Pb__CommitRecord *commit = hold && ledger_load(&ledger, query, &ignored)
                                         ? ledger_find(&ledger, hold->commit->checkpoint->id)
                                         : NULL;
    if (commit && commit->checkpoint->attempt == hold->commit->checkpoint->attempt) {
        message_free(hold->commit);
        hold->commit = message_copy(commit);
    }
    open_shard(core, session, shard_verified);
    session_unref(core, session);
}

/* Its copies may have moved since the restore. */
static void shard_tried(struct core *core, void *session, struct hold *hold,
                        const struct error *error)
{
    if (error->code)
        emit_query(core, ledger_query(core->catalog, &hold->job), ledger_read, session);
    else
        shard_verified(core, session, hold, error);
}

static bool check_shard(const struct hold *hold, const Pb__OpenShard *open, struct error *error)
{
    if (!hold)
        return fail(error, ERROR_INVALID,
                    "checkpoint %" PRIu64
                    " is no longer held; open its shards before the next save",
                    open->id);
    return checkpoint_has_shard(hold->commit->checkpoint, open->rank, error);
}

static void open_shard(struct core *core, struct session *session, hold_verified *done)
{
    const Pb__OpenShard *open = session->request->open_shard;
    struct hold *hold = holds_find(session, open->id);
    struct error error;
    if (!check_shard(hold, open, &error)) {
        session_finish(core, session, &error);
        return;
    }
    uint32_t part = part_of_shard(open->rank);
    hold_verify(core, hold, &part, 1, &session->moved, done, session_ref(session));
}

void collective_open_shard(struct core *core, struct session *session)
{
    open_shard(core, session, shard_tried);
}

void collective_reject(struct core *core, struct session *session)
{
    Pb__Rejection rejection = MESSAGE(rejection, .session = session->id, .rank = session->rank,
                                      .reject = session->request->reject);
    crew_send(core, session->crew, PEER(REJECTION, rejection, &rejection));
}

void collective_release(struct core *core, struct session *session)
{
    holds_release(core, session, session->request->release->id);
    session_finish(core, session, NULL);
}
