/* delete-backup and finish change the catalog once all ranks have called. restore.c has the third.
 */
#include "daemon/core/coordinator/collective.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "common/scope.h"
#include "daemon/base/bitset.h"
#include "daemon/base/list.h"
#include "daemon/base/memory.h"
#include "daemon/core/coordinator/barrier.h"
#include "daemon/core/coordinator/health.h"
#include "daemon/core/coordinator/restore.h"
#include "daemon/model/change.h"
#include "daemon/model/run.h"
#include "proto/protocol.h"

#define ON_TO_A_CANDIDATE (STATE(CALL_CHECKING) | STATE(CALL_DECIDED) | STATE(CALL_COLLECTING))

static const struct state_rule rules[] = {
    [CALL_COLLECTING] = {"call collecting", STATE(CALL_READING) | STATE(CALL_DECIDED)},
    [CALL_READING] = {"call reading", ON_TO_A_CANDIDATE},
    [CALL_CHECKING] = {"call checking", ON_TO_A_CANDIDATE},
    [CALL_DECIDED] = {"call decided", STATE(CALL_RECORDING)},
    [CALL_RECORDING] = {"call recording", ON_TO_A_CANDIDATE},
};

static const char *name_of(Pb__CollectiveCall__WhatCase kind)
{
    return protobuf_c_message_descriptor_get_field(&pb__collective_call__descriptor, kind)->name;
}

static const Pb__Error *failure_in(const Pb__CollectiveCall *arrival)
{
    switch (arrival->what_case) {
    case PB__COLLECTIVE_CALL__WHAT_RESTORE:
        return arrival->restore->failure;
    case PB__COLLECTIVE_CALL__WHAT_FINISH:
        return arrival->finish->failure;
    default:
        return arrival->delete_backup->failure;
    }
}

static bool has_dealt_with_backup(const struct call *call)
{
    const Pb__Choice *choice = call->restore ? restore_choice(call->restore) : NULL;
    return !choice || (strcmp(choice->series, BACKUP_SERIES) == 0 && !choice->identity_only);
}

bool call_is_in(const struct attempt *attempt, enum call_state state)
{
    return attempt->call && attempt->call->state == state;
}

void call_move(struct core *core, struct attempt *attempt, enum call_state state)
{
    attempt->call->state = state_move(core, &attempt->job, rules, attempt->call->state, state);
}

static void forget(struct attempt *attempt)
{
    struct call *call = attempt->call;
    if (call->restore)
        restore_free(call->restore);
    barrier_clear(&call->ranks);
    free(call);
    attempt->call = NULL;
}

void call_end(struct core *core, struct attempt *attempt, Pb__Outcome *outcome)
{
    outcome->round = attempt->round++;
    outcome->next_save = attempt->next_save;
    if (!outcome->failure) {
        if (!attempt->failing)
            attempt->last_failure.code = ERROR_NONE;
        for (uint32_t rank = 0; rank < attempt->join->world_size; rank++)
            attempt->ranks[rank].next_save = attempt->next_save;
        bool of_backup = has_dealt_with_backup(attempt->call);
        if (of_backup)
            attempt->has_unrestored_stage =
                attempt->call->kind == PB__COLLECTIVE_CALL__WHAT_FINISH &&
                run_has_state(&attempt->ledger, attempt->call->stage + 1);
        outcome->must_restore = attempt->must_restore && !of_backup;
        attempt_demand_restore(core, attempt, outcome->must_restore);
    }
    attempt_broadcast(core, attempt, PEER(OUTCOME, outcome, outcome));
    forget(attempt);
}

void call_end_in_failure(struct core *core, struct attempt *attempt, const struct error *error)
{
    struct error failure;
    error_set(&failure, error->code, "%s failed: %s", name_of(attempt->call->kind), error->text);
    attempt_log(core, LOG_WARNING, attempt, "%s", failure.text);
    health_note_failure(core, attempt, &failure);
    core->counters.failed_restores += attempt->call->kind == PB__COLLECTIVE_CALL__WHAT_RESTORE;
    call_end(core, attempt, &(Pb__Outcome)MESSAGE(outcome, .failure = WIRE_ERROR(error)));
}

static bool is_deleted_already(const struct attempt *attempt)
{
    return run_has_ended(&attempt->ledger) && attempt->ledger.record->finished &&
           list_is_empty(&attempt->saves) && !attempt->in_doubt && !attempt_is_superseded(attempt);
}

void call_fail(struct core *core, struct attempt *attempt, const struct error *error)
{
    const struct call *call = attempt->call;
    if (!call || call->state == CALL_RECORDING)
        return;
    /* Repeating a delete-backup is harmless, even when another rank has left since. */
    if (call->kind == PB__COLLECTIVE_CALL__WHAT_DELETE_BACKUP && error->code == ERROR_PEER_LOST &&
        !call->veto.code && is_deleted_already(attempt))
        call_end(core, attempt, &(Pb__Outcome)MESSAGE(outcome, .deleted = true));
    else
        call_end_in_failure(core, attempt, error);
}

static void describe_deletion(struct core *core, struct attempt *attempt, struct change *change)
{
    (void)core;
    (void)attempt;
    change_delete_backup(change);
    change->record.finished = true;
    change->record.finished_launch = change->record.launch;
}

static void deleted(struct core *core, struct attempt *attempt, const struct error *error,
                    bool in_doubt)
{
    (void)in_doubt;
    if (error->code) {
        call_end_in_failure(core, attempt, error);
        return;
    }
    attempt_log(core, LOG_INFO, attempt, "finished, and deleted its backup");
    call_end(core, attempt, &(Pb__Outcome)MESSAGE(outcome, .deleted = true));
}

static void describe_finish(struct core *core, struct attempt *attempt, struct change *change)
{
    (void)core;
    attempt->needs_more_changes = !run_finish_stage(change, attempt->call->stage);
}

static void finished(struct core *core, struct attempt *attempt, const struct error *error,
                     bool in_doubt);

static const struct txn finish = {describe_finish, finished};

static void finished(struct core *core, struct attempt *attempt, const struct error *error,
                     bool in_doubt)
{
    (void)in_doubt;
    if (error->code) {
        call_end_in_failure(core, attempt, error);
    } else if (attempt->needs_more_changes) {
        attempt_txn_run(core, attempt, &finish);
    } else {
        attempt_log(core, LOG_INFO, attempt, "finished stage %" PRIu32, attempt->call->stage);
        call_end(core, attempt, &(Pb__Outcome)MESSAGE(outcome, .deleted = true));
    }
}

void call_advance(struct core *core, struct attempt *attempt)
{
    static const struct txn deletion = {describe_deletion, deleted};
    /* The ranks that wait in it make it again, once they have found the next coordinator. */
    if (attempt->call && !attempt->txn && core->stopping &&
        attempt->ranks[0].presence == PB__PRESENCE__STATE__AWAY)
        forget(attempt);
    const struct call *call = attempt->call;
    /* Saves and rejections come first: the call must see their results. */
    if (!call || attempt->txn || !list_is_empty(&attempt->saves))
        return;

    bool restoring = call->kind == PB__COLLECTIVE_CALL__WHAT_RESTORE;
    if (call->state == CALL_COLLECTING && bitset_is_full(&call->ranks.present)) {
        if (call->veto.code)
            call_end_in_failure(core, attempt, &call->veto);
        else if (restoring)
            restore_begin(core, attempt);
        else
            call_move(core, attempt, CALL_DECIDED);
    }
    if (!call_is_in(attempt, CALL_DECIDED))
        return;
    call_move(core, attempt, CALL_RECORDING);
    if (restoring)
        restore_record_verdict(core, attempt);
    else
        attempt_txn_run(core, attempt,
                        call->kind == PB__COLLECTIVE_CALL__WHAT_FINISH ? &finish : &deletion);
}

static struct call *begin_call(const struct attempt *attempt, const Pb__CollectiveCall *arrival)
{
    struct call *call = memory_new(struct call);
    call->kind = arrival->what_case;
    call->ranks = barrier_make(attempt->join->world_size);
    if (call->kind == PB__COLLECTIVE_CALL__WHAT_RESTORE)
        call->restore = restore_new(arrival->restore->choice);
    if (call->kind == PB__COLLECTIVE_CALL__WHAT_FINISH)
        call->stage = arrival->finish->stage;
    return call;
}

static bool can_complete(const struct attempt *attempt, const Pb__CollectiveCall *arrival,
                         struct error *error)
{
    if (attempt_is_superseded(attempt) || attempt->gone) {
        *error = attempt_is_superseded(attempt) ? attempt->refusal : attempt->missing_rank;
        return false;
    }
    if (arrival->what_case != attempt->call->kind)
        return fail(error, ERROR_MISMATCH,
                    "rank %" PRIu32 " calls %s while another calls %s; all ranks must make the "
                    "same calls",
                    arrival->rank, name_of(arrival->what_case), name_of(attempt->call->kind));
    if (attempt->call->restore &&
        !message_equal(restore_choice(attempt->call->restore), arrival->restore->choice))
        return fail(error, ERROR_MISMATCH,
                    "rank %" PRIu32 " asks for another checkpoint or series than an earlier rank; "
                    "all ranks must restore the same",
                    arrival->rank);
    return true;
}

void call_arrive(struct core *core, struct attempt *attempt, const Pb__CollectiveCall *arrival)
{
    /* A rank whose round is over has been told so by its node. */
    if (!attempt_has_rank(attempt, arrival->rank) || arrival->round != attempt->round ||
        arrival->what_case == PB__COLLECTIVE_CALL__WHAT__NOT_SET)
        return;
    if (!attempt->call)
        attempt->call = begin_call(attempt, arrival);

    rank_log(core, LOG_DEBUG, attempt, arrival->rank, "rank %" PRIu32 " calls %s", arrival->rank,
             name_of(arrival->what_case));
    bool restoring = arrival->what_case == PB__COLLECTIVE_CALL__WHAT_RESTORE;
    if (!attempt->call->veto.code)
        message_to_error(failure_in(arrival), &attempt->call->veto);
    struct error error;
    if (!can_complete(attempt, arrival, &error))
        call_fail(core, attempt, &error);
    else if (barrier_add_rank(core, &attempt->call->ranks, attempt, arrival->rank) && restoring)
        restore_add_rank(attempt, arrival->rank, arrival->restore);
}

void call_lose_member(struct core *core, struct attempt *attempt, size_t member)
{
    struct call *call = attempt->call;
    if (!call)
        return;
    for (uint32_t rank = 0; rank < attempt->join->world_size; rank++)
        if (attempt->ranks[rank].member == member)
            bitset_remove(&call->ranks.present, rank);
    if (call->state == CALL_CHECKING && !bitset_is_full(&call->ranks.present))
        call_move(core, attempt, CALL_COLLECTING);
}

const struct barrier *call_find_wait(const struct attempt *attempt, char **step)
{
    const struct call *call = attempt->call;
    if (!call || bitset_is_full(&call->ranks.present))
        return NULL;
    *step = call->kind == PB__COLLECTIVE_CALL__WHAT_DELETE_BACKUP ? "delete-backup"
                                                                  : (char *)name_of(call->kind);
    return &call->ranks;
}

static bool is_on_time(const struct core *core, const struct attempt *attempt, struct error *error)
{
    const struct call *call = attempt->call;
    if (call->state == CALL_CHECKING)
        return restore_awaits_checks(core, attempt, error);
    if (call->state != CALL_COLLECTING || bitset_is_full(&call->ranks.present))
        return true;
    /* A rank that is still waiting for its saves to reach the disk is not late. */
    if (!attempt->away &&
        core->now.steady_ms - attempt->disk_progressed_ms < call->ranks.timeout_ms)
        return true;
    scoped_memory char *step = memory_format("call %s", name_of(call->kind));
    return barrier_awaits_ranks(core, &call->ranks, attempt, step, error);
}

void call_tick(struct core *core, struct attempt *attempt)
{
    struct error error;
    if (attempt->call && !core->stopping && !is_on_time(core, attempt, &error))
        call_end_in_failure(core, attempt, &error);
}

void call_checked(struct core *core, struct attempt *attempt, uint64_t sender,
                  const Pb__RestoreCheckResult *checked)
{
    if (call_is_in(attempt, CALL_CHECKING) && checked->round == attempt->round)
        restore_checked(core, attempt, sender, checked);
}
