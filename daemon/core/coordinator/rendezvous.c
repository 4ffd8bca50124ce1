#include "daemon/core/coordinator/rendezvous.h"

#include <inttypes.h>
#include <string.h>
#include <syslog.h>

#include "common/error.h"
#include "common/scope.h"
#include "daemon/base/bitset.h"
#include "daemon/base/memory.h"
#include "daemon/base/nodes.h"
#include "daemon/core/cluster/durability.h"
#include "daemon/core/cluster/peers.h"
#include "daemon/core/coordinator/advance.h"
#include "daemon/core/coordinator/attempt.h"
#include "daemon/core/coordinator/attempt_txn.h"
#include "daemon/core/coordinator/barrier.h"
#include "daemon/core/coordinator/launch_end.h"
#include "daemon/core/coordinator/launch_work.h"
#include "daemon/core/coordinator/presence.h"
#include "daemon/core/state/state.h"
#include "daemon/model/change.h"
#include "daemon/model/layout.h"
#include "daemon/model/ledger.h"
#include "daemon/model/message.h"
#include "daemon/model/run.h"
#include "daemon/model/run_notice.h"
#include "proto/protocol.h"

enum {
    /* A doomed attempt stays this long after each arrival, so that late ranks hear why. */
    DISAGREEMENT_LINGER_MS = 2000
};

static void run(struct core *core, struct attempt *attempt, bool must_restore)
{
    attempt_move(core, attempt, ATTEMPT_RUNNING);
    attempt->short_of_copies = peers_count_eligible(core) < attempt_copies(attempt);
    core->counters.attempts++;
    attempt_log(core, LOG_INFO, attempt, "attempt %" PRIu64 " %s, world size %" PRIu32,
                attempt->number, attempt->join->resume ? "continues the last" : "started",
                attempt->join->world_size);
    attempt_announce(core, attempt);
    if (must_restore)
        attempt_demand_restore(core, attempt, true);
}

static void add_known_series(const char *name, Pb__Policy *policy, struct commit_list commits,
                             Pb__Started *started)
{
    Pb__KnownSeries known = MESSAGE(known_series, .name = (char *)name, .policy = policy);
    for (size_t i = commits.count; i-- > 0 && !known.newest;) {
        const Pb__Checkpoint *checkpoint = commits.commits[i]->checkpoint;
        if (commits.commits[i]->condition != PB__CONDITION__GOOD)
            continue;
        known.newest = checkpoint->position;
        known.has_steps = checkpoint->has_steps;
        known.steps = checkpoint->steps;
    }
    array_append(started->series, started->n_series, message_copy(&known));
    commit_list_clear(&commits);
}

static void add_all_series(const struct ledger *ledger, Pb__Started *started)
{
    for (size_t i = 0; i < ledger->record->n_series; i++) {
        const Pb__Series *series = ledger->record->series[i];
        add_known_series(series->name, series->policy,
                         strcmp(series->name, BACKUP_SERIES) == 0
                             ? run_states(ledger, started->stage)
                             : ledger_series(ledger, series->name),
                         started);
    }
}

/* On a lone machine a job is told only once. */
static char *warn_of_copies(const struct core *core, const struct attempt *attempt)
{
    bool is_known = core->membership->count <= 1 && attempt->ledger.record->last_id > 0;
    if (!attempt->short_of_copies || is_known)
        return NULL;
    if (core->settings.archive && core->membership->count <= 1)
        return NULL;
    return "no second node is up, so checkpoints have one copy, and are lost if this disk is; join "
           "with copies=1 to accept that";
}

static void start(struct core *core, struct attempt *attempt)
{
    const struct ledger *ledger = &attempt->ledger;
    const Pb__Join *join = attempt->join;
    Pb__Resume resume =
        MESSAGE(resume, .launch = ledger->record->launch,
                .must_restore = run_has_state(ledger, join->stage) && !join->importing);
    run(core, attempt, resume.must_restore);
    if (!resume.must_restore)
        launch_work_begin(core, attempt, NULL);

    attempt->has_told_start = attempt->fresh_notice != NULL;
    const char *in_memory =
        durability_notice(core, attempt_copies(attempt), ledger->record->last_id > 0);
    attempt->has_told_volatile = in_memory != NULL;
    Pb__Started started =
        MESSAGE(started, .finished = ledger->record->finished, .resume = &resume,
                .has_stage = join->stage > 0, .stage = join->stage,
                .warning = in_memory ? (char *)in_memory : warn_of_copies(core, attempt),
                .notice = attempt->fresh_notice);
    add_all_series(ledger, &started);
    attempt_broadcast(core, attempt, PEER(STARTED, started, &started));
    messages_free(started.series, started.n_series);
}

static void describe_clearing(struct core *core, struct attempt *attempt, struct change *change)
{
    (void)core;
    attempt->needs_more_changes = !run_start_fresh(change, attempt->join->stage);
}

static void cleared(struct core *core, struct attempt *attempt, const struct error *error,
                    bool in_doubt);

static const struct txn clearing = {describe_clearing, cleared};

static void cleared(struct core *core, struct attempt *attempt, const struct error *error,
                    bool in_doubt)
{
    (void)in_doubt;
    if (error->code)
        attempt_fail(core, attempt, error);
    else if (attempt->needs_more_changes)
        attempt_txn_run(core, attempt, &clearing);
    else
        start(core, attempt);
}

/* The old backup goes only now: a launch that fails to form destroys nothing. */
static void all_joined(struct core *core, struct attempt *attempt)
{
    size_t nodes = peers_count_eligible(core);
    if (!attempt->disagreement.code && attempt->join->copies > nodes)
        error_set(&attempt->disagreement, ERROR_UNAVAILABLE,
                  "%" PRIu32 " copies need as many nodes, and the number up is %zu; see `epochctl "
                  "nodes`, or ask for fewer",
                  attempt->join->copies, nodes);
    if (attempt->disagreement.code) {
        attempt_fail(core, attempt, &attempt->disagreement);
    } else if (run_starts_fresh(attempt->ledger.record, attempt->join)) {
        attempt->fresh_notice =
            run_notice_fresh(&attempt->ledger, attempt->join->stage, core->now.unix_ms);
        attempt_move(core, attempt, ATTEMPT_CLEARING);
        attempt_txn_run(core, attempt, &clearing);
    } else {
        start(core, attempt);
    }
}

static bool agrees_with_chief(const Pb__Join *chief, const Pb__Join *join, struct error *error)
{
    if (join->world_size != chief->world_size)
        return fail(error, ERROR_MISMATCH,
                    "rank %" PRIu32 " gives a world size of %" PRIu32 ", and the chief %" PRIu32
                    "; all ranks must give the same",
                    join->rank, join->world_size, chief->world_size);
    if (strcmp(join->fingerprint, chief->fingerprint) != 0)
        return fail(error, ERROR_MISMATCH,
                    "rank %" PRIu32 " has the fingerprint \"%s\", and the chief \"%s\"; all ranks "
                    "must run the same model",
                    join->rank, join->fingerprint, chief->fingerprint);
    if (join->fresh != chief->fresh)
        return fail(error, ERROR_MISMATCH,
                    "rank %" PRIu32
                    " and the chief disagree on fresh; all ranks must give the same",
                    join->rank);
    return true;
}

static void admit(struct core *core, struct attempt *attempt, uint64_t node,
                  const Pb__JoinRequest *join_request)
{
    size_t member = attempt_member_index(attempt, node);
    if (member == attempt->member_count)
        attempt_add_member(attempt, node, join_request->node_name);
    attempt->members[member]->lost = false;

    uint32_t rank = join_request->join->rank;
    attempt->ranks[rank] = (struct rank){.presence = PB__PRESENCE__STATE__ALIVE,
                                         .member = (uint32_t)member,
                                         .pid = join_request->pid,
                                         .timeout_ms = join_request->join->timeout_ms};
    barrier_add_rank(core, &attempt->joined, attempt, rank);
    attempt->progressed = true;

    Pb__Answer answer = MESSAGE(answer, .session = join_request->session, .has_admitted_rank = true,
                                .admitted_rank = rank, .has_round = true, .round = attempt->round);
    attempt_send(core, attempt, node, PEER(ANSWER, answer, &answer));
}

/* A rank that disagrees is admitted if it can be, so that the attempt knows when all have heard. */
static bool consider(struct core *core, struct attempt *attempt, uint64_t node,
                     const Pb__JoinRequest *join_request, struct error *error)
{
    if (!agrees_with_chief(attempt->join, join_request->join, error) && !attempt->disagreement.code)
        attempt->disagreement = *error;
    if (join_request->join->rank >= attempt->join->world_size)
        return false;
    admit(core, attempt, node, join_request);
    if (bitset_is_full(&attempt->joined.present))
        all_joined(core, attempt);
    return true;
}

/* The others are away until they come back, and no save can do without them. */
static void continue_launch(struct core *core, struct attempt *attempt,
                            const Pb__JoinRequest *chief)
{
    admit(core, attempt, core->settings.node, chief);
    for (uint32_t rank = 1; rank < attempt->join->world_size; rank++) {
        attempt->ranks[rank] = (struct rank){.presence = PB__PRESENCE__STATE__AWAY,
                                             .since_ms = core->now.steady_ms,
                                             .heard_ms = core->now.steady_ms};
        bitset_add(&attempt->joined.present, rank);
        attempt->away++;
    }
    launch_work_recall(attempt);
    const Pb__Resume *resume = chief->join->resume;
    const Pb__CommitRecord *restored = ledger_find(&attempt->ledger, resume->restored_id);
    run(core, attempt,
        resume->must_restore || (restored && restored->condition == PB__CONDITION__REJECTED));
}

void rendezvous_begin(struct core *core, struct attempt *attempt, const Pb__JoinRequest *chief)
{
    struct error error;
    if (chief->join->resume)
        continue_launch(core, attempt, chief);
    else
        consider(core, attempt, core->settings.node, chief, &error);
    attempt_advance(core, attempt);
}

static bool is_alive(const struct attempt *attempt, bool may_be_away)
{
    if (!attempt || attempt_is_superseded(attempt))
        return false;
    for (uint32_t rank = 0; rank < attempt->join->world_size; rank++) {
        Pb__Presence__State presence = attempt->ranks[rank].presence;
        if (presence > PB__PRESENCE__STATE__ALIVE &&
            !(may_be_away && presence == PB__PRESENCE__STATE__AWAY))
            return false;
    }
    return true;
}

/* A rank that names no allocation may be of any. */
static bool is_of_launch(const struct attempt *attempt, const char *launch_id,
                         const char *allocation)
{
    const Pb__Join *chief = attempt->join;
    return strcmp(launch_id, chief->launch_id) == 0 &&
           !(allocation && chief->allocation && strcmp(allocation, chief->allocation) != 0);
}

static void refuse_newcomer(const struct attempt *attempt, uint32_t rank, const char *launch_id,
                            const char *allocation, struct error *error)
{
    bool duplicate = attempt->state == ATTEMPT_FORMING && attempt_has_rank(attempt, rank) &&
                     is_of_launch(attempt, launch_id, allocation);
    if (duplicate)
        /* Without a launch id, this cannot be told from a second launch. */
        error_set(error, *launch_id ? ERROR_INVALID : ERROR_BUSY,
                  "%s has already joined; give each worker its own rank, and each launch its own "
                  "job name",
                  rank_describe(attempt, rank).text);
    else
        error_set(error, ERROR_BUSY,
                  "this job is already running, with a world size of %" PRIu32
                  ", under %s; stop that launch first",
                  attempt->join->world_size, rank_describe(attempt, 0).text);
}

static bool has_room_for(const struct attempt *attempt, const Pb__Join *join)
{
    return attempt && attempt->state == ATTEMPT_FORMING && !attempt_has_rank(attempt, join->rank) &&
           is_of_launch(attempt, join->launch_id, join->allocation);
}

/* With no error, a rank that is refused may be admitted later, when it is known to be away. */
static bool readmit(struct core *core, struct attempt *attempt, uint64_t node,
                    const Pb__JoinRequest *join_request, struct error *error)
{
    uint32_t rank = join_request->join->rank;
    if (attempt_is_superseded(attempt)) {
        attempt_set_fenced_error(attempt, error);
        return false;
    }
    if (!attempt_has_rank(attempt, rank) ||
        attempt->ranks[rank].presence > PB__PRESENCE__STATE__AWAY)
        return fail(
            error, ERROR_FENCED,
            "this worker lost its connection, and was taken for dead; launch the job again");
    if (attempt->ranks[rank].presence != PB__PRESENCE__STATE__AWAY)
        return false;
    attempt->away--;
    admit(core, attempt, node, join_request);
    presence_publish_absence(core, attempt);
    Pb__SaveRefusals save_refusals = SAVE_REFUSALS(attempt);
    attempt_send(core, attempt, node, PEER(SAVE_REFUSALS, save_refusals, &save_refusals));
    return true;
}

void rendezvous_join_request(struct core *core, struct attempt *attempt, uint64_t sender,
                             const struct job *job, const Pb__JoinRequest *join_request)
{
    struct error error = {0};
    if (join_request->join->resume) {
        if (attempt && readmit(core, attempt, sender, join_request, &error))
            return;
    } else if (has_room_for(attempt, join_request->join)) {
        if (consider(core, attempt, sender, join_request, &error)) {
            attempt_advance(core, attempt);
            return;
        }
    } else if (is_alive(attempt, false)) {
        refuse_newcomer(attempt, join_request->join->rank, join_request->join->launch_id,
                        join_request->join->allocation, &error);
    }
    Pb__Answer answer = MESSAGE(answer, .session = join_request->session,
                                .failure = WIRE_ERROR(&error), .later = !error.code);
    emit_to_peer(core, sender, job, 0, PEER(ANSWER, answer, &answer));
}

static void yield(struct core *core, struct attempt *attempt)
{
    if (attempt->state == ATTEMPT_FORMING) {
        struct error fenced;
        attempt_set_fenced_error(attempt, &fenced);
        attempt_fail(core, attempt, &fenced);
    } else if (attempt->state == ATTEMPT_RUNNING) {
        launch_end_note_faults(attempt);
        attempt_supersede(core, attempt, ATTEMPT_YIELDING);
    }
    attempt_advance(core, attempt);
}

void rendezvous_yield(struct core *core, struct attempt *attempt, uint64_t sender,
                      const struct job *job, const Pb__Peer *message)
{
    struct error error = {0};
    bool only_if_ended = message->yield->only_if_ended;
    if (is_alive(attempt, only_if_ended))
        refuse_newcomer(attempt, 0, message->yield->launch_id, message->yield->allocation, &error);
    else if (attempt)
        yield(core, attempt);

    const struct attempt *left = attempt_find(core, job, message->attempt);
    int64_t last_seen_ms = peer_last_seen_ms(core, core->settings.node, message->yield->started_ms);
    bool has_attempts = !list_is_empty(job_table_find(&core->attempts_by_job, job));
    bool awaits_ranks =
        only_if_ended && !has_attempts && last_seen_ms && core_may_get_workers_back(core);
    Pb__YieldAnswer answer =
        MESSAGE(yield_answer, .takeover = message->yield->takeover, .failure = WIRE_ERROR(&error),
                .finishing = awaits_ranks || (left && left->state != ATTEMPT_FENCED),
                .has_last_seen_ms = true, .last_seen_ms = last_seen_ms);
    launch_end_tell(core, job, message->attempt, &answer);
    emit_to_peer(core, sender, job, message->attempt, PEER(YIELD_ANSWER, yield_answer, &answer));
}

void rendezvous_tick(struct core *core, struct attempt *attempt)
{
    if (attempt->state != ATTEMPT_FORMING)
        return;
    struct error error;
    if (attempt->ledger.catalog != core->catalog) {
        error_set(&error, ERROR_UNAVAILABLE, "the catalog was replaced while the ranks joined");
        attempt_fail(core, attempt, &error);
        return;
    }
    bool waiting = barrier_awaits_ranks(core, &attempt->joined, attempt,
                                        "join; check the launcher and the world size", &error);
    bool lingered = core->now.steady_ms - attempt->joined.since_ms >= DISAGREEMENT_LINGER_MS;
    if (attempt->disagreement.code && (lingered || !waiting))
        attempt_fail(core, attempt, &attempt->disagreement);
    else if (!waiting)
        attempt_fail(core, attempt, &error);
}
