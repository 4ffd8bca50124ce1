/*
 * A restore, once all ranks have called it:
 *
 * 1. Read the ledger again. Copies may have moved, and the attempt may have been superseded.
 * 2. List the candidates: from the newest back, or the best first.
 * 3. Each node verifies the parts of the candidate that its ranks need, or fetches them.
 * 4. Record what is new: the copies that were fetched, and whether it is damaged, intact after all,
 *    or restored by one more launch.
 * 5. Give the checkpoint to all ranks.
 *
 * A part with no intact copy left moves all ranks to the next candidate, and so does a checkpoint
 * that too many launches have crashed on. A job with no checkpoint has nothing to resume, and one
 * with no usable checkpoint is lost. Any other error fails the call, since falling back for a
 * passing fault would throw training away. The exception is a backup whose nodes have all been
 * down for `repair-after`, when the archive has an older one. If a node is
 * lost during step 3, the restore starts over when its ranks are back.
 */
#include "daemon/core/coordinator/restore.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <syslog.h>

#include "common/error.h"
#include "common/scope.h"
#include "daemon/base/bitset.h"
#include "daemon/base/memory.h"
#include "daemon/core/cluster/liveness.h"
#include "daemon/core/cluster/peers.h"
#include "daemon/core/coordinator/attempt.h"
#include "daemon/core/coordinator/attempt_txn.h"
#include "daemon/core/coordinator/barrier.h"
#include "daemon/core/coordinator/broadcast.h"
#include "daemon/core/coordinator/launch_work.h"
#include "daemon/core/coordinator/restore_plan.h"
#include "daemon/core/state/state.h"
#include "daemon/model/candidates.h"
#include "daemon/model/change.h"
#include "daemon/model/copies.h"
#include "daemon/model/crash_loop.h"
#include "daemon/model/layout.h"
#include "daemon/model/ledger.h"
#include "daemon/model/membership.h"
#include "daemon/model/message.h"
#include "daemon/model/run.h"
#include "daemon/model/run_notice.h"
#include "proto/protocol.h"

/*
 * COLLECTING -> READING -> CHECKING -> DECIDED -> RECORDING
 *                             ^  |                    |
 *                             +--+--------------------+  the next candidate
 */
enum restore_state {
    RESTORE_COLLECTING,
    RESTORE_READING,
    RESTORE_CHECKING,
    RESTORE_DECIDED, /* waits for its turn to change the catalog */
    RESTORE_RECORDING,
};

#define NEXT_CANDIDATE                                                                             \
    (STATE(RESTORE_CHECKING) | STATE(RESTORE_DECIDED) | STATE(RESTORE_COLLECTING))

static const struct state_rule rules[] = {
    [RESTORE_COLLECTING] = {"restore collecting", STATE(RESTORE_READING)},
    [RESTORE_READING] = {"restore reading", NEXT_CANDIDATE},
    [RESTORE_CHECKING] = {"restore checking", NEXT_CANDIDATE},
    [RESTORE_DECIDED] = {"restore decided", STATE(RESTORE_RECORDING)},
    [RESTORE_RECORDING] = {"restore recording", NEXT_CANDIDATE},
};

struct restore {
    enum restore_state state;
    const struct barrier *ranks;
    const struct restore_handler *handler;
    Pb__Choice *choice;
    uint32_t stage;         /* that of the choice, or the one with the chief's label */
    Pb__Restore *chief;     /* its request */
    struct numbers *wanted; /* parts, for each member */
    size_t member_count;
    bool names_shards;
    uint32_t highest_named;
    struct candidates candidates;
    uint64_t candidate;
    struct numbers *plan; /* parts of it to check, for each member */
    size_t planned_members;
    bool checks_all, copies_moved;
    Pb__Condition checked_condition; /* as it was recorded when the checks began */
    uint64_t serial;                 /* of the checks whose answers count */
    int64_t checked_revision;        /* of the ledger, when the nodes were told where to fetch */
    struct broadcast broadcast;
    struct error defect; /* of the candidate: damage, unless is_crash_loop */
    bool is_crash_loop;
    int64_t begun_ms, retry_at_ms;

    struct bitset answered; /* members; `checkers` also has those that were lost */
    uint32_t checked_evictions;
    struct barrier checkers;
};

static void move_to(struct core *core, struct attempt *attempt, enum restore_state state)
{
    attempt->restore->state =
        state_move(core, &attempt->job, rules, attempt->restore->state, state);
}

struct restore *restore_new(const Pb__Choice *choice, const struct barrier *ranks,
                            const struct restore_handler *handler)
{
    struct restore *restore = memory_new(struct restore);
    *restore = (struct restore){.ranks = ranks, .handler = handler, .choice = message_copy(choice)};
    return restore;
}

void restore_free(struct restore *restore)
{
    restore_plan_free(restore->wanted, restore->member_count);
    restore_plan_free(restore->plan, restore->planned_members);
    barrier_clear(&restore->checkers);
    bitset_clear(&restore->answered);
    broadcast_clear(&restore->broadcast);
    candidates_clear(&restore->candidates);
    message_free(restore->choice);
    message_free(restore->chief);
    free(restore);
}

const Pb__Choice *restore_choice(const struct restore *restore)
{
    return restore->choice;
}

bool restore_is_collecting(const struct restore *restore)
{
    return restore->state == RESTORE_COLLECTING;
}

bool restore_is_recording(const struct restore *restore)
{
    return restore->state == RESTORE_RECORDING;
}

void restore_lose_ranks(struct core *core, struct attempt *attempt)
{
    if (attempt->restore->state == RESTORE_CHECKING)
        move_to(core, attempt, RESTORE_COLLECTING);
}

void restore_add_rank(struct attempt *attempt, uint32_t rank, const Pb__Restore *request)
{
    struct restore *restore = attempt->restore;
    if (rank == 0 && !restore->chief)
        restore->chief = message_copy(request);
    while (restore->member_count < attempt->member_count)
        array_append(restore->wanted, restore->member_count, (struct numbers){0});
    struct numbers *wanted = &restore->wanted[attempt->ranks[rank].member];
    numbers_add(wanted, CHIEF_PART);
    if (!request->names_shards)
        numbers_add(wanted, part_of_shard(rank));
    restore->names_shards |= request->names_shards;
    for (size_t i = 0; i < request->n_shards; i++) {
        numbers_add(wanted, part_of_shard(request->shards[i]));
        if (request->shards[i] > restore->highest_named)
            restore->highest_named = request->shards[i];
    }
}

static bool is_of_backup(const struct restore *restore)
{
    return strcmp(restore->choice->series, BACKUP_SERIES) == 0;
}

static void end_with_nothing(struct core *core, struct attempt *attempt)
{
    const struct restore *restore = attempt->restore;
    scoped_memory char *notice = NULL;
    if (is_of_backup(restore) && !restore->choice->identity_only && restore->stage == 0 &&
        !attempt->has_told_start) {
        notice = run_notice_start_over(&attempt->ledger, core->now.unix_ms);
        attempt->has_told_start = true;
    }
    attempt->restore->handler->succeeded(core, attempt,
                                         &(Pb__Outcome)MESSAGE(outcome, .notice = notice,
                                                               .has_stage = restore->stage > 0,
                                                               .stage = restore->stage));
}

static void end_restored(struct core *core, struct attempt *attempt, const Pb__CommitRecord *commit)
{
    const Pb__Checkpoint *checkpoint = commit->checkpoint;
    struct error note;
    error_set(&note, ERROR_NONE, "restored checkpoint %" PRIu64 " at %s", checkpoint->id,
              position_describe(checkpoint->position).text);
    core->counters.restores++;
    bool fell_back = attempt->restore->candidates.skipped[0];
    if (fell_back)
        error_set(&note, ERROR_NONE, "%s, since %s", note.text,
                  attempt->restore->candidates.skipped);
    attempt_log(core, fell_back ? LOG_WARNING : LOG_INFO, attempt, "%s", note.text);
    scoped_memory char *notice =
        commit_is_resumable(commit) && is_of_backup(attempt->restore)
            ? run_notice_resume(&attempt->ledger, commit, core->now.unix_ms)
            : NULL;
    bool is_final = run_is_final(&attempt->ledger, commit);
    launch_work_begin(core, attempt,
                      is_final || !is_of_backup(attempt->restore) ? NULL : checkpoint);
    attempt->restore->handler->succeeded(
        core, attempt,
        &(Pb__Outcome)MESSAGE(outcome, .restored = true, .warning = fell_back ? note.text : NULL,
                              .notice = notice, .has_final = is_final, .final = is_final));
}

/*
 * Ranks that say which shards they need get no others checked. But one that is known to be damaged
 * has to prove whole before it is chosen for them, or each launch would fail on it anew.
 */
static void plan_checks(const struct core *core, struct attempt *attempt,
                        const Pb__CommitRecord *commit)
{
    struct restore *restore = attempt->restore;
    Pb__Choice__WhichCase which = restore->choice->which_case;
    bool is_named = which == PB__CHOICE__WHICH_ID || which == PB__CHOICE__WHICH_POSITION;
    restore->checks_all =
        !restore->names_shards || (commit->condition == PB__CONDITION__DAMAGED && !is_named);
    restore->checked_condition = commit->condition;
    restore_plan_free(restore->plan, restore->planned_members);
    restore->planned_members = attempt->member_count;
    restore->plan = restore_plan_make(core, attempt, commit, restore->wanted, restore->member_count,
                                      restore->checks_all);
}

static void send_check(struct core *core, struct attempt *attempt, size_t member,
                       Pb__CommitRecord *commit, uint64_t chief_source)
{
    const struct restore *restore = attempt->restore;
    struct numbers parts =
        member < restore->planned_members ? restore->plan[member] : (struct numbers){0};
    Pb__RestoreCheck check =
        MESSAGE(restore_check, .round = attempt->round, .serial = restore->serial, .commit = commit,
                .n_parts = parts.count, .parts = parts.items, .chief_source = chief_source);
    attempt_send(core, attempt, attempt->members[member]->node,
                 PEER(RESTORE_CHECK, restore_check, &check));
}

static void send_checks(struct core *core, struct attempt *attempt)
{
    struct restore *restore = attempt->restore;
    Pb__CommitRecord *commit = ledger_find(&attempt->ledger, restore->candidate);
    size_t member;
    uint64_t source;
    while (commit && broadcast_next(&restore->broadcast, &member, &source))
        send_check(core, attempt, member, commit, source);
}

static bool check_candidate(const struct attempt *attempt, const Pb__CommitRecord *commit,
                            struct error *error)
{
    const struct restore *restore = attempt->restore;
    if (!commit && is_of_backup(restore) &&
        restore->choice->which_case == PB__CHOICE__WHICH__NOT_SET)
        return fail(error, ERROR_LOST,
                    "this job was saved, but no checkpoint is usable; to start over, join with "
                    "fresh=True or run `epochctl delete-backup`; %s",
                    restore->candidates.skipped);
    if (!commit)
        return fail(error, ERROR_LOST, "no such checkpoint is usable: %s",
                    restore->candidates.skipped);

    /* The join has seen only the newest's, and that only in the first stage. */
    const char *saved = commit->checkpoint->fingerprint;
    const char *own = attempt->join->fingerprint;
    if (fingerprints_conflict(saved, own))
        return fail(error, ERROR_MISMATCH,
                    "checkpoint %" PRIu64 " has the fingerprint \"%s\", not \"%s\"; to use it all "
                    "the same, join with no fingerprint",
                    commit->checkpoint->id, saved, own);
    return run_check_identity(commit, restore->chief->identity, restore->chief->n_identity,
                              error) &&
           checkpoint_has_shard(commit->checkpoint, restore->highest_named, error);
}

/* A checkpoint that the program has picked is its own business. No commit follows a final state. */
static uint32_t allowed_tries(const struct restore *restore, const Pb__CommitRecord *commit)
{
    return restore->choice->which_case == PB__CHOICE__WHICH__NOT_SET &&
                   !commit_is_in(commit, FINAL_SERIES)
               ? restore->chief->policy->set_aside_after
               : 0;
}

static void try_next_candidate(struct core *core, struct attempt *attempt)
{
    struct restore *restore = attempt->restore;
    if (!bitset_is_full(&restore->ranks->present)) {
        move_to(core, attempt, RESTORE_COLLECTING);
        return;
    }
    Pb__CommitRecord *commit = candidates_next(&restore->candidates, &attempt->ledger);
    struct error error;
    if (!check_candidate(attempt, commit, &error)) {
        attempt->restore->handler->failed(core, attempt, &error);
        return;
    }
    if (restore->choice->identity_only) {
        end_with_nothing(core, attempt);
        return;
    }
    restore->candidate = commit->checkpoint->id;
    restore->serial++;
    restore->checked_revision = attempt->ledger.revision;
    restore->copies_moved = false;
    restore->is_crash_loop = !crash_loop_allows(attempt->ledger.record, commit,
                                                allowed_tries(restore, commit), &restore->defect);
    move_to(core, attempt, restore->is_crash_loop ? RESTORE_DECIDED : RESTORE_CHECKING);
    if (restore->is_crash_loop)
        return;
    restore->checked_evictions = commit->evictions;
    bitset_clear(&restore->answered);
    restore->answered = bitset_make(attempt->member_count);
    barrier_clear(&restore->checkers);
    restore->checkers = barrier_of_members(core, attempt, restore->ranks);
    plan_checks(core, attempt, commit);
    broadcast_begin(&restore->broadcast, core, attempt, commit);
    send_checks(core, attempt);
}

/* Goes on from the verdict on the candidate. */
static void follow_verdict(struct core *core, struct attempt *attempt)
{
    struct restore *restore = attempt->restore;
    const Pb__CommitRecord *commit = ledger_find(&attempt->ledger, restore->candidate);
    if (commit && !restore->defect.code) {
        end_restored(core, attempt, commit);
        return;
    }
    if (commit)
        candidates_note_skipped(&restore->candidates, commit->checkpoint,
                                restore->is_crash_loop ? "was rejected" : "is damaged",
                                restore->defect.text);
    try_next_candidate(core, attempt);
}

static Pb__Condition verdict_on(const struct restore *restore, const Pb__CommitRecord *commit)
{
    if (restore->is_crash_loop || commit->condition == PB__CONDITION__REJECTED)
        return PB__CONDITION__REJECTED;
    if (restore->defect.code)
        return PB__CONDITION__DAMAGED;
    /* Only a check of every part can show that it is intact. */
    return restore->checks_all && commit->condition == restore->checked_condition
               ? PB__CONDITION__GOOD
               : commit->condition;
}

static bool is_a_new_try(const struct attempt *attempt, const Pb__CommitRecord *commit)
{
    return !attempt->restore->defect.code && allowed_tries(attempt->restore, commit) &&
           !crash_loop_counts_launch(attempt->ledger.record, commit);
}

static bool has_archived_fallback(const struct attempt *attempt)
{
    const struct candidates *candidates = &attempt->restore->candidates;
    for (size_t i = candidates->next; i < candidates->count; i++) {
        const Pb__CommitRecord *commit = ledger_find(&attempt->ledger, candidates->ids[i]);
        if (commit && commit->archival == PB__ARCHIVAL__ARCHIVED &&
            commit->condition == PB__CONDITION__GOOD)
            return true;
    }
    return false;
}

/* Nodes that are rented for a while never come back. Returns false if that is not the case here. */
static bool do_without_holders(struct core *core, struct attempt *attempt,
                               const Pb__CommitRecord *commit)
{
    struct restore *restore = attempt->restore;
    if (!commit || commit->archival == PB__ARCHIVAL__ARCHIVED || !is_of_backup(restore) ||
        restore->choice->which_case != PB__CHOICE__WHICH__NOT_SET ||
        !has_archived_fallback(attempt))
        return false;
    bool are_lost = true;
    for (size_t i = 0; i < commit->n_holdings; i++) {
        uint64_t node = commit->holdings[i]->node;
        const struct peer *peer = membership_find(core->membership, node);
        if (node == core->settings.node || !peer || (peer->heard && !peer_is_down(core, node)))
            return false;
        liveness_track(core, node);
        are_lost &= peer_is_lost(core, node);
    }
    if (are_lost) {
        candidates_note_skipped(&restore->candidates, commit->checkpoint, "is out of reach",
                                "all its nodes have been down for repair-after");
        try_next_candidate(core, attempt);
    } else if (core->now.steady_ms - restore->begun_ms < restore->ranks->timeout_ms) {
        restore->retry_at_ms = core->now.steady_ms + TICK_MS;
        move_to(core, attempt, RESTORE_COLLECTING);
    } else {
        return false;
    }
    return true;
}

/* Those that the members have just verified or fetched, and that the record lacks. */
static struct copies find_new_copies(const struct core *core, const struct attempt *attempt,
                                     const Pb__CommitRecord *commit)
{
    const struct restore *restore = attempt->restore;
    struct copies found = {0};
    if (restore->defect.code || commit->pruned || commit->evictions != restore->checked_evictions)
        return found;
    for (size_t member = 0; member < restore->planned_members; member++) {
        uint64_t node = attempt->members[member]->node;
        if (attempt->members[member]->lost || !bitset_has(&restore->answered, member) ||
            peer_mode(core, node) != PB__NODE_MODE__ACTIVE)
            continue;
        const Pb__Holding *holding = commit_holding(commit, node);
        const struct numbers *parts = &restore->plan[member];
        for (size_t i = 0; i < parts->count; i++)
            if (commit_has_part(commit, parts->items[i]) && !holding_has(holding, parts->items[i]))
                copies_add(&found, node, &parts->items[i], 1);
    }
    return found;
}

static bool has_new_copies(const struct core *core, const struct attempt *attempt,
                           const Pb__CommitRecord *commit)
{
    SCOPED(copies_clear) struct copies found = find_new_copies(core, attempt, commit);
    return found.count > 0;
}

void restore_checked(struct core *core, struct attempt *attempt, uint64_t sender,
                     const Pb__RestoreCheckResult *checked)
{
    struct restore *restore = attempt->restore;
    if (restore->state != RESTORE_CHECKING || checked->round != attempt->round ||
        checked->serial != restore->serial ||
        !barrier_add_member(core, &restore->checkers, attempt, sender))
        return;

    message_to_error(checked->failure, &restore->defect);
    bitset_add(&restore->answered, attempt_member_index(attempt, sender));
    if (restore->defect.code && restore->defect.code != ERROR_LOST) {
        if (do_without_holders(core, attempt, ledger_find(&attempt->ledger, restore->candidate)))
            return;
        error_set(&restore->defect, restore->defect.code,
                  "cannot read checkpoint %" PRIu64 " now: %s", restore->candidate,
                  restore->defect.text);
        attempt->restore->handler->failed(core, attempt, &restore->defect);
        return;
    }
    if (!restore->defect.code && !bitset_is_full(&restore->checkers.present)) {
        broadcast_add_source(&restore->broadcast, sender);
        send_checks(core, attempt);
        return;
    }

    const Pb__CommitRecord *commit = ledger_find(&attempt->ledger, restore->candidate);
    if (commit && (commit->condition != verdict_on(restore, commit) ||
                   is_a_new_try(attempt, commit) || has_new_copies(core, attempt, commit)))
        move_to(core, attempt, RESTORE_DECIDED);
    else
        follow_verdict(core, attempt);
}

static void describe_verdict(struct core *core, struct attempt *attempt, struct change *change)
{
    struct restore *restore = attempt->restore;
    const Pb__CommitRecord *commit = ledger_find(&attempt->ledger, restore->candidate);
    restore->copies_moved = restore->defect.code && !restore->is_crash_loop &&
                            attempt->ledger.revision != restore->checked_revision;
    if (!commit || restore->copies_moved)
        return;
    if (restore->is_crash_loop)
        change_make_final(change);
    SCOPED(copies_clear) struct copies copies = find_new_copies(core, attempt, commit);
    bool is_new = commit->condition != verdict_on(restore, commit);
    Pb__CommitRecord changed = *commit;
    if (is_new) {
        changed.condition = verdict_on(restore, commit);
        changed.reason = restore->defect.code ? restore->defect.text : "";
    }
    if (is_new || copies.count)
        change_put_with_copies(change, &changed, &copies);
    if (is_a_new_try(attempt, commit))
        crash_loop_add_launch(change, commit);
}

/* The note is optional: a full disk must not stand between a job and its checkpoint. */
static void verdict_recorded(struct core *core, struct attempt *attempt, const struct error *error,
                             bool in_doubt)
{
    (void)in_doubt;
    if (error->code == ERROR_FENCED) {
        attempt->restore->handler->failed(core, attempt, error);
    } else if (attempt->restore->copies_moved) {
        /* The part may only have been looked for in the wrong place. */
        attempt->restore->candidates.next--;
        try_next_candidate(core, attempt);
    } else {
        follow_verdict(core, attempt);
    }
}

static void describe_beginning(struct core *core, struct attempt *attempt, struct change *change)
{
    (void)core;
    const struct restore *restore = attempt->restore;
    run_note_begun(change, restore->stage, restore->chief->label);
}

static void beginning_recorded(struct core *core, struct attempt *attempt,
                               const struct error *error, bool in_doubt)
{
    (void)in_doubt;
    if (error->code == ERROR_FENCED)
        attempt->restore->handler->failed(core, attempt, error);
    else
        end_with_nothing(core, attempt);
}

static void begin_stage(struct core *core, struct attempt *attempt)
{
    static const struct txn beginning = {describe_beginning, beginning_recorded};
    const struct restore *restore = attempt->restore;
    if (restore->stage == 0 || !restore->chief->has_label) {
        end_with_nothing(core, attempt);
        return;
    }
    move_to(core, attempt, RESTORE_DECIDED);
    move_to(core, attempt, RESTORE_RECORDING);
    attempt_txn_run(core, attempt, &beginning);
}

static void ledger_read(struct core *core, struct attempt *attempt, const struct error *error,
                        bool in_doubt)
{
    (void)in_doubt;
    if (!attempt->restore || attempt->restore->state != RESTORE_READING)
        return;
    struct restore *restore = attempt->restore;
    struct error failure = *error;
    Pb__Choice choice = *restore->choice;
    if (restore->chief->has_label)
        choice.stage = run_find_stage(&attempt->ledger, choice.stage, restore->chief->label);
    restore->stage = choice.stage;
    if (failure.code || !candidates_list(&restore->candidates, &attempt->ledger, &choice,
                                         restore->chief->policy, &failure))
        attempt->restore->handler->failed(core, attempt, &failure);
    else if (restore->candidates.count == 0)
        begin_stage(core, attempt);
    else
        try_next_candidate(core, attempt);
}

void restore_advance(struct core *core, struct attempt *attempt)
{
    static const struct txn reading = {NULL, ledger_read};
    static const struct txn verdict = {describe_verdict, verdict_recorded};
    struct restore *restore = attempt->restore;
    if (restore->state == RESTORE_COLLECTING && bitset_is_full(&restore->ranks->present) &&
        core->now.steady_ms >= restore->retry_at_ms) {
        restore->begun_ms = restore->begun_ms ? restore->begun_ms : core->now.steady_ms;
        move_to(core, attempt, RESTORE_READING);
        attempt_txn_run(core, attempt, &reading);
    } else if (restore->state == RESTORE_DECIDED) {
        move_to(core, attempt, RESTORE_RECORDING);
        attempt_txn_run(core, attempt, &verdict);
    }
}

bool restore_is_on_time(const struct core *core, const struct attempt *attempt, struct error *error)
{
    return attempt->restore->state != RESTORE_CHECKING ||
           barrier_awaits_members(core, &attempt->restore->checkers, attempt, "verify a checkpoint",
                                  error);
}
