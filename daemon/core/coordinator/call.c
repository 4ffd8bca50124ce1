/*
 * delete-backup is one swap, once all ranks have called it.
 *
 * restore tries its candidates in turn. Each node verifies or fetches the parts that its
 * ranks need. A part with no sound copy left moves all to the next, and is recorded so that
 * the damaged checkpoint no longer counts as one of those kept. Any other trouble fails the call:
 * falling back for a passing fault would throw away training.
 */
#include "daemon/core/coordinator/call.h"

#include <inttypes.h>
#include <string.h>

#include "daemon/core/choice.h"
#include "daemon/core/coordinator/relay.h"
#include "daemon/core/coordinator/roll.h"
#include "daemon/core/coordinator/tries.h"
#include "daemon/core/coordinator/vitals.h"
#include "daemon/core/copies.h"
#include "proto/protocol.h"

enum call_state {
    CALL_COLLECTING,
    CALL_READING, /* copies may have moved, and the attempt may have been superseded */
    CALL_CHECKING,
    CALL_DECIDED, /* waits for its turn to change the catalog */
    CALL_RECORDING,
};

#define ON_TO_A_CANDIDATE (STATE(CALL_CHECKING) | STATE(CALL_DECIDED) | STATE(CALL_COLLECTING))

static const struct state_rule rules[] = {
    [CALL_COLLECTING] = {"call collecting", STATE(CALL_READING) | STATE(CALL_DECIDED)},
    [CALL_READING] = {"call reading", ON_TO_A_CANDIDATE},
    [CALL_CHECKING] = {"call checking", ON_TO_A_CANDIDATE},
    [CALL_DECIDED] = {"call decided", STATE(CALL_RECORDING)},
    [CALL_RECORDING] = {"call recording", ON_TO_A_CANDIDATE},
};

struct call {
    Pb__Call__WhatCase kind;
    enum call_state state;
    struct roll ranks, checkers;
    struct error veto; /* the first rank's that brought a failure along */

    Pb__Choice *choice;
    Pb__Policy *policy;     /* the chief's */
    struct numbers *wanted; /* parts, for each member */
    size_t member_count;
    bool names_shards;
    uint32_t highest_named;
    struct candidates candidates;
    uint64_t candidate;
    int64_t checked_revision; /* of the ledger, when the nodes were told where to fetch */
    bool copies_moved;
    struct relay relay;
    struct error flaw; /* of the candidate: damage, unless it is fruitless */
    bool fruitless;
};

static const char *name_of(Pb__Call__WhatCase kind)
{
    return kind == PB__CALL__WHAT_RESTORE ? "restore" : "delete_backup";
}

static void move(struct core *core, struct attempt *attempt, enum call_state state)
{
    attempt->call->state = state_move(core, &attempt->job, rules, attempt->call->state, state);
}

static void forget(struct attempt *attempt)
{
    struct call *call = attempt->call;
    for (size_t i = 0; i < call->member_count; i++)
        numbers_clear(&call->wanted[i]);
    free(call->wanted);
    roll_clear(&call->ranks);
    roll_clear(&call->checkers);
    relay_clear(&call->relay);
    candidates_clear(&call->candidates);
    message_free(call->choice);
    message_free(call->policy);
    free(call);
    attempt->call = NULL;
}

static void end(struct core *core, struct attempt *attempt, Pb__Outcome *outcome)
{
    outcome->round = attempt->round++;
    outcome->next_save = attempt->next_save;
    if (!outcome->failure) {
        if (!attempt->failing)
            attempt->last_failure.code = ERROR_NONE;
        for (uint32_t rank = 0; rank < attempt->terms->world_size; rank++)
            attempt->ranks[rank].next_save = attempt->next_save;
        bool of_backup =
            outcome->deleted || strcmp(attempt->call->choice->series, BACKUP_SERIES) == 0;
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
    vitals_note_failure(core, attempt, &failure);
    core->counters.failed_restores += attempt->call->kind == PB__CALL__WHAT_RESTORE;
    end(core, attempt, &(Pb__Outcome)MESSAGE(outcome, .failure = WIRE_ERROR(error)));
}

static bool is_deleted_already(const struct attempt *attempt)
{
    return attempt->ledger.record->finished && list_is_empty(&attempt->saves) &&
           !attempt->in_doubt && !attempt_is_superseded(attempt);
}

void call_fail(struct core *core, struct attempt *attempt, const struct error *error)
{
    const struct call *call = attempt->call;
    if (!call || call->state == CALL_RECORDING)
        return;
    /* Repeating a delete-backup is harmless, even when another rank has left since. */
    if (call->kind == PB__CALL__WHAT_DELETE_BACKUP && error->code == ERROR_PEER_LOST &&
        !call->veto.code && is_deleted_already(attempt))
        end(core, attempt, &(Pb__Outcome)MESSAGE(outcome, .deleted = true));
    else
        end_in_failure(core, attempt, error);
}

static void end_restored(struct core *core, struct attempt *attempt,
                         const Pb__Checkpoint *checkpoint)
{
    struct error note;
    error_set(&note, ERROR_NONE, "restored checkpoint %" PRIu64 " at %s", checkpoint->id,
              position_describe(checkpoint->position).text);
    core->counters.restores++;
    bool fell_back = attempt->call->candidates.skipped[0];
    if (fell_back)
        error_set(&note, ERROR_NONE, "%s, since %s", note.text, attempt->call->candidates.skipped);
    attempt_log(core, fell_back ? LOG_WARNING : LOG_INFO, attempt, "%s", note.text);
    end(core, attempt,
        &(Pb__Outcome)MESSAGE(outcome, .restored = true, .warning = fell_back ? note.text : NULL));
}

/* Shards of ranks that no longer exist are checked too, unless the ranks say which they need. */
static void send_check(struct core *core, struct attempt *attempt, size_t member,
                       Pb__CommitRecord *commit, uint64_t chief_source)
{
    const struct call *call = attempt->call;
    uint64_t node = attempt->members[member].node;
    struct bitset seen = bitset_make(part_of_shard(commit->checkpoint->world_size));
    struct numbers parts = {0};
    for (size_t i = 0; member < call->member_count && i < call->wanted[member].count; i++) {
        uint32_t part = call->wanted[member].items[i];
        if (part < seen.capacity && bitset_add(&seen, part))
            numbers_add(&parts, part);
    }
    const Pb__Holding *held = call->names_shards ? NULL : commit_holding(commit, node);
    for (size_t i = 0; held && i < held->n_parts; i++)
        if (held->parts[i] >= part_of_shard(attempt->terms->world_size))
            numbers_add(&parts, held->parts[i]);

    Pb__Check check =
        MESSAGE(check, .round = attempt->round, .commit = commit, .n_parts = parts.count,
                .parts = parts.items, .chief_source = chief_source);
    attempt_send(core, attempt, node, PEER(CHECK, check, &check));
    numbers_clear(&parts);
    bitset_clear(&seen);
}

static void send_checks(struct core *core, struct attempt *attempt)
{
    struct call *call = attempt->call;
    Pb__CommitRecord *commit = ledger_find(&attempt->ledger, call->candidate);
    size_t member;
    uint64_t source;
    while (commit && relay_next(&call->relay, &member, &source))
        send_check(core, attempt, member, commit, source);
}

static bool check_candidate(const struct attempt *attempt, const Pb__CommitRecord *commit,
                            struct error *error)
{
    const struct call *call = attempt->call;
    bool of_backup = strcmp(call->choice->series, BACKUP_SERIES) == 0;
    if (!commit && of_backup && call->choice->which_case == PB__CHOICE__WHICH__NOT_SET)
        return fail(error, ERROR_LOST,
                    "this job was saved, but no checkpoint is usable; to start over, join with "
                    "fresh=True or run `epochctl delete-backup`; %s",
                    call->candidates.skipped);
    if (!commit)
        return fail(error, ERROR_LOST, "no such checkpoint is usable: %s",
                    call->candidates.skipped);

    /* The join has seen to the backup's. Other series outlive a fresh start. */
    const char *saved = commit->checkpoint->fingerprint;
    const char *own = attempt->terms->fingerprint;
    if (!of_backup && fingerprints_conflict(saved, own))
        return fail(error, ERROR_MISMATCH,
                    "checkpoint %" PRIu64 " has the fingerprint \"%s\", not \"%s\"; to use it all "
                    "the same, join with no fingerprint",
                    commit->checkpoint->id, saved, own);
    return checkpoint_has_shard(commit->checkpoint, call->highest_named, error);
}

/* A checkpoint that the program has picked is its own business. */
static uint32_t allowed_tries(const struct call *call)
{
    return call->choice->which_case == PB__CHOICE__WHICH__NOT_SET ? call->policy->set_aside_after
                                                                  : 0;
}

static void try_next_candidate(struct core *core, struct attempt *attempt)
{
    struct call *call = attempt->call;
    if (!bitset_is_full(&call->ranks.present)) {
        move(core, attempt, CALL_COLLECTING);
        return;
    }
    Pb__CommitRecord *commit = candidates_next(&call->candidates, &attempt->ledger);
    struct error error;
    if (!check_candidate(attempt, commit, &error)) {
        end_in_failure(core, attempt, &error);
        return;
    }
    call->candidate = commit->checkpoint->id;
    call->checked_revision = attempt->ledger.revision;
    call->copies_moved = false;
    call->fruitless =
        !tries_remain(attempt->ledger.record, commit, allowed_tries(call), &call->flaw);
    move(core, attempt, call->fruitless ? CALL_DECIDED : CALL_CHECKING);
    if (call->fruitless)
        return;
    roll_clear(&call->checkers);
    call->checkers = roll_of_members(core, attempt, &call->ranks);
    relay_begin(&call->relay, core, attempt, commit);
    send_checks(core, attempt);
}

/* Goes on from the verdict on the candidate. */
static void follow_verdict(struct core *core, struct attempt *attempt)
{
    struct call *call = attempt->call;
    const Pb__CommitRecord *commit = ledger_find(&attempt->ledger, call->candidate);
    if (commit && !call->flaw.code) {
        end_restored(core, attempt, commit->checkpoint);
        return;
    }
    if (commit)
        candidates_note_skipped(&call->candidates, commit->checkpoint,
                                call->fruitless ? "was set aside" : "is damaged", call->flaw.text);
    try_next_candidate(core, attempt);
}

static Pb__Condition verdict_on(const struct call *call, const Pb__CommitRecord *commit)
{
    if (call->fruitless || commit->condition == PB__CONDITION__REJECTED)
        return PB__CONDITION__REJECTED;
    if (call->flaw.code)
        return PB__CONDITION__DAMAGED;
    /* Only a check of every part can clear a checkpoint's name. */
    return call->names_shards ? commit->condition : PB__CONDITION__GOOD;
}

static bool is_a_new_try(const struct attempt *attempt, const Pb__CommitRecord *commit)
{
    return !attempt->call->flaw.code && allowed_tries(attempt->call) &&
           !tries_include_launch(attempt->ledger.record, commit);
}

void call_checked(struct core *core, struct attempt *attempt, uint64_t sender,
                  const Pb__Checked *checked)
{
    struct call *call = attempt->call;
    if (!call || call->state != CALL_CHECKING || checked->round != attempt->round ||
        checked->id != call->candidate || !roll_add_member(core, &call->checkers, attempt, sender))
        return;

    message_to_error(checked->failure, &call->flaw);
    if (call->flaw.code && call->flaw.code != ERROR_LOST) {
        error_set(&call->flaw, call->flaw.code, "cannot read checkpoint %" PRIu64 " now: %s",
                  call->candidate, call->flaw.text);
        end_in_failure(core, attempt, &call->flaw);
        return;
    }
    if (!call->flaw.code && !bitset_is_full(&call->checkers.present)) {
        relay_add_source(&call->relay, sender);
        send_checks(core, attempt);
        return;
    }

    const Pb__CommitRecord *commit = ledger_find(&attempt->ledger, call->candidate);
    if (commit && (commit->condition != verdict_on(call, commit) || is_a_new_try(attempt, commit)))
        move(core, attempt, CALL_DECIDED);
    else
        follow_verdict(core, attempt);
}

static void describe_verdict(struct core *core, struct attempt *attempt, struct change *change)
{
    (void)core;
    struct call *call = attempt->call;
    const Pb__CommitRecord *commit = ledger_find(&attempt->ledger, call->candidate);
    call->copies_moved =
        call->flaw.code && !call->fruitless && attempt->ledger.revision != call->checked_revision;
    if (!commit || call->copies_moved)
        return;
    if (call->fruitless)
        change_make_final(change);
    if (commit->condition != verdict_on(call, commit))
        change_set_condition(change, commit, verdict_on(call, commit),
                             call->flaw.code ? call->flaw.text : "");
    if (is_a_new_try(attempt, commit))
        tries_add_launch(change, commit);
}

/* The note is a nicety: a full disk must not stand between a job and its checkpoint. */
static void verdict_recorded(struct core *core, struct attempt *attempt, const struct error *error,
                             bool in_doubt)
{
    (void)in_doubt;
    if (error->code == ERROR_FENCED) {
        end_in_failure(core, attempt, error);
    } else if (attempt->call->copies_moved) {
        /* The part may only have been looked for in the wrong place. */
        attempt->call->candidates.next--;
        try_next_candidate(core, attempt);
    } else {
        follow_verdict(core, attempt);
    }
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

static void ledger_read(struct core *core, struct attempt *attempt, const struct error *error,
                        bool in_doubt)
{
    (void)in_doubt;
    struct call *call = attempt->call;
    if (!call || call->state != CALL_READING)
        return;
    struct error failure = *error;
    if (failure.code ||
        !candidates_list(&call->candidates, &attempt->ledger, call->choice, call->policy, &failure))
        end_in_failure(core, attempt, &failure);
    else if (call->candidates.count == 0)
        end(core, attempt, &(Pb__Outcome)PB__OUTCOME__INIT);
    else
        try_next_candidate(core, attempt);
}

void call_advance(struct core *core, struct attempt *attempt)
{
    static const struct recorder verdict = {describe_verdict, verdict_recorded};
    static const struct recorder deletion = {describe_deletion, deleted};
    static const struct recorder reading = {NULL, ledger_read};
    /* The ranks that wait in it make it again, once they have found the next coordinator. */
    if (attempt->call && !attempt->recorder && core->stopping &&
        attempt->ranks[0].presence == PB__PRESENCE__STATE__AWAY)
        forget(attempt);
    const struct call *call = attempt->call;
    /* Saves and rejections come first: the call must see their results. */
    if (!call || attempt->recorder || !list_is_empty(&attempt->saves))
        return;

    bool restoring = call->kind == PB__CALL__WHAT_RESTORE;
    if (call->state == CALL_COLLECTING && bitset_is_full(&call->ranks.present)) {
        if (call->veto.code) {
            end_in_failure(core, attempt, &call->veto);
        } else if (!restoring) {
            move(core, attempt, CALL_DECIDED);
        } else {
            move(core, attempt, CALL_READING);
            attempt_record(core, attempt, &reading);
        }
    }
    if (attempt->call && attempt->call->state == CALL_DECIDED) {
        move(core, attempt, CALL_RECORDING);
        attempt_record(core, attempt, restoring ? &verdict : &deletion);
    }
}

static struct call *begin_call(const struct attempt *attempt, const Pb__Call *arrival)
{
    struct call *call = memory_new(struct call);
    call->kind = arrival->what_case;
    call->ranks = roll_make(attempt->terms->world_size);
    if (call->kind == PB__CALL__WHAT_RESTORE)
        call->choice = message_copy(arrival->restore->choice);
    return call;
}

static void note_wanted(struct attempt *attempt, uint32_t rank, const Pb__Restore *restore)
{
    struct call *call = attempt->call;
    if (rank == 0 && !call->policy)
        call->policy = message_copy(restore->policy);
    while (call->member_count < attempt->member_count)
        array_append(call->wanted, call->member_count, (struct numbers){0});
    struct numbers *wanted = &call->wanted[attempt->ranks[rank].member];
    numbers_add(wanted, CHIEF_PART);
    if (!restore->names_shards)
        numbers_add(wanted, part_of_shard(rank));
    call->names_shards |= restore->names_shards;
    for (size_t i = 0; i < restore->n_shards; i++) {
        numbers_add(wanted, part_of_shard(restore->shards[i]));
        if (restore->shards[i] > call->highest_named)
            call->highest_named = restore->shards[i];
    }
}

static bool can_complete(const struct attempt *attempt, const Pb__Call *arrival,
                         struct error *error)
{
    if (attempt_is_superseded(attempt) || attempt->gone) {
        *error = attempt_is_superseded(attempt) ? attempt->refusal : attempt->shortage;
        return false;
    }
    if (arrival->what_case != attempt->call->kind)
        return fail(error, ERROR_MISMATCH,
                    "rank %" PRIu32 " calls %s while another calls %s; all ranks must make the "
                    "same calls",
                    arrival->rank, name_of(arrival->what_case), name_of(attempt->call->kind));
    if (attempt->call->choice && !message_equal(attempt->call->choice, arrival->restore->choice))
        return fail(error, ERROR_MISMATCH,
                    "rank %" PRIu32 " asks for another checkpoint or series than an earlier rank; "
                    "all ranks must restore the same",
                    arrival->rank);
    return true;
}

void call_arrive(struct core *core, struct attempt *attempt, const Pb__Call *arrival)
{
    /* A rank whose round is over has been told so by its node. */
    if (!attempt_has_rank(attempt, arrival->rank) || arrival->round != attempt->round ||
        arrival->what_case == PB__CALL__WHAT__NOT_SET)
        return;
    if (!attempt->call)
        attempt->call = begin_call(attempt, arrival);

    rank_log(core, LOG_DEBUG, attempt, arrival->rank, "rank %" PRIu32 " calls %s", arrival->rank,
             name_of(arrival->what_case));
    bool restoring = arrival->what_case == PB__CALL__WHAT_RESTORE;
    if (!attempt->call->veto.code)
        message_to_error(restoring ? arrival->restore->failure : arrival->delete_backup->failure,
                         &attempt->call->veto);
    struct error error;
    if (!can_complete(attempt, arrival, &error))
        call_fail(core, attempt, &error);
    else if (roll_add_rank(core, &attempt->call->ranks, attempt, arrival->rank) && restoring)
        note_wanted(attempt, arrival->rank, arrival->restore);
}

void call_lose_member(struct core *core, struct attempt *attempt, size_t member)
{
    struct call *call = attempt->call;
    if (!call)
        return;
    for (uint32_t rank = 0; rank < attempt->terms->world_size; rank++)
        if (attempt->ranks[rank].member == member)
            bitset_remove(&call->ranks.present, rank);
    if (call->state == CALL_CHECKING && !bitset_is_full(&call->ranks.present))
        move(core, attempt, CALL_COLLECTING);
}

const struct roll *call_find_wait(const struct attempt *attempt, char **step)
{
    const struct call *call = attempt->call;
    if (!call || bitset_is_full(&call->ranks.present))
        return NULL;
    *step = call->kind == PB__CALL__WHAT_RESTORE ? "restore" : "delete-backup";
    return &call->ranks;
}

static bool is_on_time(const struct core *core, const struct attempt *attempt, struct error *error)
{
    const struct call *call = attempt->call;
    if (call->state == CALL_CHECKING)
        return roll_awaits_members(core, &call->checkers, attempt, "verify a checkpoint", error);
    if (call->state != CALL_COLLECTING || bitset_is_full(&call->ranks.present))
        return true;
    /* A rank that is still waiting for its saves to reach the disk is not late. */
    if (!attempt->away && core->now.steady_ms - attempt->disk_moved_ms < call->ranks.timeout_ms)
        return true;
    return roll_awaits_ranks(
        core, &call->ranks, attempt,
        call->kind == PB__CALL__WHAT_RESTORE ? "call restore" : "call delete_backup", error);
}

void call_tick(struct core *core, struct attempt *attempt)
{
    struct error error;
    if (attempt->call && !core->stopping && !is_on_time(core, attempt, &error))
        end_in_failure(core, attempt, &error);
}
