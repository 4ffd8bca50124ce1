/*
 * Once all ranks have made a call, and earlier saves have ended, delete-backup and finish change
 * the catalog, and restore goes to restore.c. The outcome ends the round for all ranks.
 */
#include "daemon/core/coordinator/collective.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <syslog.h>

#include "common/error.h"
#include "common/scope.h"
#include "daemon/base/bitset.h"
#include "daemon/base/list.h"
#include "daemon/base/memory.h"
#include "daemon/core/coordinator/attempt.h"
#include "daemon/core/coordinator/attempt_txn.h"
#include "daemon/core/coordinator/barrier.h"
#include "daemon/core/coordinator/restore.h"
#include "daemon/core/state/state.h"
#include "daemon/model/change.h"
#include "daemon/model/message.h"
#include "daemon/model/run.h"
#include "proto/protocol.h"

struct collective {
    Pb__CollectiveCall__WhatCase kind;
    struct barrier ranks;
    struct error rank_failure; /* that the first rank brought along */
    uint32_t stage;            /* that a finish ends */
    bool is_recording;         /* a finish or a deletion */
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

static bool has_dealt_with_backup(const struct attempt *attempt)
{
    const Pb__Choice *choice = attempt->restore ? restore_choice(attempt->restore) : NULL;
    return !choice || (strcmp(choice->series, BACKUP_SERIES) == 0 && !choice->identity_only);
}

static void forget(struct attempt *attempt)
{
    struct collective *call = attempt->call;
    if (attempt->restore)
        restore_free(attempt->restore);
    barrier_clear(&call->ranks);
    free(call);
    attempt->call = NULL;
    attempt->restore = NULL;
}

static void end(struct core *core, struct attempt *attempt, Pb__Outcome *outcome)
{
    outcome->round = attempt->round++;
    outcome->next_save = attempt->next_save;
    if (!outcome->failure) {
        if (!attempt->failing)
            attempt->last_failure.code = ERROR_NONE;
        for (uint32_t rank = 0; rank < attempt->join->world_size; rank++)
            attempt->ranks[rank].next_save = attempt->next_save;
        bool of_backup = has_dealt_with_backup(attempt);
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

static void end_in_failure(struct core *core, struct attempt *attempt, const struct error *error)
{
    struct error failure;
    error_set(&failure, error->code, "%s failed: %s", name_of(attempt->call->kind), error->text);
    attempt_log(core, LOG_WARNING, attempt, "%s", failure.text);
    attempt_note_failure(core, attempt, &failure);
    core->counters.failed_restores += attempt->call->kind == PB__COLLECTIVE_CALL__WHAT_RESTORE;
    end(core, attempt, &(Pb__Outcome)MESSAGE(outcome, .failure = WIRE_ERROR(error)));
}

static bool is_deleted_already(const struct attempt *attempt)
{
    return run_has_ended(&attempt->ledger) && attempt->ledger.record->finished &&
           list_is_empty(&attempt->saves) && !attempt->in_doubt && !attempt_is_superseded(attempt);
}

void collective_fail(struct core *core, struct attempt *attempt, const struct error *error)
{
    const struct collective *call = attempt->call;
    if (!call || call->is_recording || (attempt->restore && restore_is_recording(attempt->restore)))
        return;
    /* Repeating a delete-backup is harmless, even when another rank has left since. */
    if (call->kind == PB__COLLECTIVE_CALL__WHAT_DELETE_BACKUP && error->code == ERROR_PEER_LOST &&
        !call->rank_failure.code && is_deleted_already(attempt))
        end(core, attempt, &(Pb__Outcome)MESSAGE(outcome, .deleted = true));
    else
        end_in_failure(core, attempt, error);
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
        end_in_failure(core, attempt, error);
        return;
    }
    attempt_log(core, LOG_INFO, attempt, "finished, and deleted its backup");
    end(core, attempt, &(Pb__Outcome)MESSAGE(outcome, .deleted = true));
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
        end_in_failure(core, attempt, error);
    } else if (attempt->needs_more_changes) {
        attempt_txn_run(core, attempt, &finish);
    } else {
        attempt_log(core, LOG_INFO, attempt, "finished stage %" PRIu32, attempt->call->stage);
        end(core, attempt, &(Pb__Outcome)MESSAGE(outcome, .deleted = true));
    }
}

void collective_advance(struct core *core, struct attempt *attempt)
{
    static const struct txn deletion = {describe_deletion, deleted};
    /* The ranks that wait in it make it again, once they have found the next coordinator. */
    if (attempt->call && !attempt->txn && core->stopping &&
        attempt->ranks[0].presence == PB__PRESENCE__STATE__AWAY)
        forget(attempt);
    struct collective *call = attempt->call;
    /* Saves and rejections come first: the call must see their results. */
    if (!call || attempt->txn || !list_is_empty(&attempt->saves))
        return;
    bool has_all_ranks = bitset_is_full(&call->ranks.present);
    if (has_all_ranks && call->rank_failure.code) {
        end_in_failure(core, attempt, &call->rank_failure);
    } else if (attempt->restore) {
        restore_advance(core, attempt);
    } else if (has_all_ranks) {
        call->is_recording = true;
        attempt_txn_run(core, attempt,
                        call->kind == PB__COLLECTIVE_CALL__WHAT_FINISH ? &finish : &deletion);
    }
}

static void begin_call(struct attempt *attempt, const Pb__CollectiveCall *arrival)
{
    static const struct restore_handler handler = {end, end_in_failure};
    struct collective *call = attempt->call = memory_new(struct collective);
    call->kind = arrival->what_case;
    call->ranks = barrier_make(attempt->join->world_size);
    if (call->kind == PB__COLLECTIVE_CALL__WHAT_RESTORE)
        attempt->restore = restore_new(arrival->restore->choice, &call->ranks, &handler);
    if (call->kind == PB__COLLECTIVE_CALL__WHAT_FINISH)
        call->stage = arrival->finish->stage;
}

static bool can_complete(const struct attempt *attempt, const Pb__CollectiveCall *arrival,
                         struct error *error)
{
    if (attempt_is_superseded(attempt) || attempt->gone) {
        *error = attempt_is_superseded(attempt) ? attempt->refusal : attempt->missing_rank;
        return false;
    }
    bool is_other = arrival->what_case != attempt->call->kind ||
                    (attempt->restore &&
                     !message_equal(restore_choice(attempt->restore), arrival->restore->choice));
    /* The last coordinator's outcome may have reached only some ranks, which have gone on. */
    if (is_other && attempt->join->resume && attempt->round == 0)
        return fail(error, ERROR_PEER_LOST,
                    "rank %" PRIu32 " and another are in different calls, after the chief's epochd "
                    "has restarted; launch the job again to resume",
                    arrival->rank);
    if (arrival->what_case != attempt->call->kind)
        return fail(error, ERROR_MISMATCH,
                    "rank %" PRIu32 " calls %s while another calls %s; all ranks must make the "
                    "same calls",
                    arrival->rank, name_of(arrival->what_case), name_of(attempt->call->kind));
    if (is_other)
        return fail(error, ERROR_MISMATCH,
                    "rank %" PRIu32 " asks for another checkpoint or series than an earlier rank; "
                    "all ranks must restore the same",
                    arrival->rank);
    return true;
}

void collective_arrive(struct core *core, struct attempt *attempt,
                       const Pb__CollectiveCall *arrival)
{
    /* A rank whose round is over has been told so by its node. */
    if (!attempt_has_rank(attempt, arrival->rank) || arrival->round != attempt->round ||
        arrival->what_case == PB__COLLECTIVE_CALL__WHAT__NOT_SET)
        return;
    if (!attempt->call)
        begin_call(attempt, arrival);

    rank_log(core, LOG_DEBUG, attempt, arrival->rank, "rank %" PRIu32 " calls %s", arrival->rank,
             name_of(arrival->what_case));
    bool restoring = arrival->what_case == PB__COLLECTIVE_CALL__WHAT_RESTORE;
    if (!attempt->call->rank_failure.code)
        message_to_error(failure_in(arrival), &attempt->call->rank_failure);
    struct error error;
    if (!can_complete(attempt, arrival, &error))
        collective_fail(core, attempt, &error);
    else if (barrier_add_rank(core, &attempt->call->ranks, attempt, arrival->rank) && restoring)
        restore_add_rank(attempt, arrival->rank, arrival->restore);
}

void collective_lose_member(struct core *core, struct attempt *attempt, size_t member)
{
    struct collective *call = attempt->call;
    if (!call)
        return;
    for (uint32_t rank = 0; rank < attempt->join->world_size; rank++)
        if (attempt->ranks[rank].member == member)
            bitset_remove(&call->ranks.present, rank);
    if (attempt->restore && !bitset_is_full(&call->ranks.present))
        restore_lose_ranks(core, attempt);
}

const struct barrier *collective_find_wait(const struct attempt *attempt, char **step)
{
    const struct collective *call = attempt->call;
    if (!call || bitset_is_full(&call->ranks.present))
        return NULL;
    *step = call->kind == PB__COLLECTIVE_CALL__WHAT_DELETE_BACKUP ? "delete-backup"
                                                                  : (char *)name_of(call->kind);
    return &call->ranks;
}

static bool is_on_time(const struct core *core, const struct attempt *attempt, struct error *error)
{
    const struct collective *call = attempt->call;
    if (attempt->restore && !restore_is_collecting(attempt->restore))
        return restore_is_on_time(core, attempt, error);
    if (call->is_recording || bitset_is_full(&call->ranks.present))
        return true;
    /* A rank that is still waiting for its saves to reach the disk is not late. */
    if (!attempt->away &&
        core->now.steady_ms - attempt->disk_progressed_ms < call->ranks.timeout_ms)
        return true;
    scoped_memory char *step = memory_format("call %s", name_of(call->kind));
    return barrier_awaits_ranks(core, &call->ranks, attempt, step, error);
}

void collective_tick(struct core *core, struct attempt *attempt)
{
    struct error error;
    if (attempt->call && !is_on_time(core, attempt, &error))
        end_in_failure(core, attempt, &error);
}
