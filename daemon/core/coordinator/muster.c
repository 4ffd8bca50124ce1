#include "daemon/core/coordinator/muster.h"

#include <inttypes.h>
#include <string.h>

#include "daemon/core/coordinator/call.h"
#include "daemon/core/coordinator/roll.h"
#include "daemon/core/coordinator/save.h"

enum {
    /* A doomed attempt stays this long after each arrival, so that late ranks hear why. */
    DISAGREEMENT_LINGER_MS = 2000,
    /* Each part is kept by the node that it was handed to, and by no other. */
    COPIES_MADE = 1,
};

static void fail_to_start(struct core *core, struct attempt *attempt, const struct error *error)
{
    emit_log(core, LOG_WARNING, &attempt->job, "attempt %" PRIu64 " did not start: %s",
             attempt->number, error->text);
    Pb__Started started = MESSAGE(started, .failure = WIRE_ERROR(error));
    attempt_broadcast(core, attempt, PEER(STARTED, started, &started));
    attempt_move(core, attempt, ATTEMPT_FAILED);
}

static void start(struct core *core, struct attempt *attempt)
{
    const struct ledger *ledger = &attempt->ledger;
    attempt_move(core, attempt, ATTEMPT_RUNNING);
    emit_log(core, LOG_INFO, &attempt->job, "attempt %" PRIu64 " started, world size %" PRIu32,
             attempt->number, attempt->terms->world_size);
    if (ledger->count) {
        struct error unrestored;
        error_set(&unrestored, ERROR_INVALID,
                  "this job has a backup that was not restored; restore it before saving, or join "
                  "with fresh=True to start over");
        attempt_refuse_saves(core, attempt, &unrestored);
    }

    const Pb__CommitRecord *newest = ledger_newest_good(ledger);
    Pb__Started started = MESSAGE(started, .finished = ledger->record->finished,
                                  .newest = newest ? newest->checkpoint->position : NULL);
    if (attempt->terms->copies == 0)
        started.warning = "no second node is up, so checkpoints have one copy and go with this "
                          "node's disk; join with copies=1 to accept that";
    attempt_broadcast(core, attempt, PEER(STARTED, started, &started));
}

static void describe_clearing(struct core *core, struct attempt *attempt, struct change *change)
{
    (void)core;
    (void)attempt;
    change_delete_backup(change);
    change->record.finished = false;
}

static void cleared(struct core *core, struct attempt *attempt, const struct error *error,
                    bool in_doubt)
{
    (void)in_doubt;
    if (error->code)
        fail_to_start(core, attempt, error);
    else
        start(core, attempt);
}

/* The old backup goes only now: a launch that fails to form destroys nothing. */
static void all_joined(struct core *core, struct attempt *attempt)
{
    static const struct recorder clearing = {describe_clearing, cleared};
    if (attempt->disagreement.code) {
        fail_to_start(core, attempt, &attempt->disagreement);
    } else if (attempt->terms->fresh) {
        attempt_move(core, attempt, ATTEMPT_CLEARING);
        attempt_record(core, attempt, &clearing);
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
    if (join->copies > COPIES_MADE)
        return fail(error, ERROR_UNAVAILABLE,
                    "%" PRIu32 " copies need as many nodes, and only one is up; ask for one copy",
                    join->copies);
    return true;
}

static void admit(struct core *core, struct attempt *attempt, uint64_t node,
                  const Pb__Enlist *enlist)
{
    size_t member = attempt_member_index(attempt, node);
    if (member == attempt->member_count)
        array_append(attempt->members, attempt->member_count,
                     ((struct member){node, memory_copy_text(enlist->node_name)}));

    uint32_t rank = enlist->join->rank;
    attempt->ranks[rank] = (struct rank){.presence = PB__PRESENCE__STATE__HEARD,
                                         .member = (uint32_t)member,
                                         .pid = enlist->pid,
                                         .timeout_ms = enlist->join->timeout_ms};
    roll_add_rank(core, &attempt->joined, attempt, rank);
    attempt->moved = true;

    Pb__Answer answer = MESSAGE(answer, .session = enlist->session, .has_admitted_rank = true,
                                .admitted_rank = rank);
    attempt_send(core, attempt, node, PEER(ANSWER, answer, &answer));
}

/* A rank that disagrees is admitted if it can be, so that the attempt knows when all have heard. */
static bool consider(struct core *core, struct attempt *attempt, uint64_t node,
                     const Pb__Enlist *enlist, struct error *error)
{
    if (!agrees_with_chief(attempt->terms, enlist->join, error) && !attempt->disagreement.code)
        attempt->disagreement = *error;
    if (enlist->join->rank >= attempt->terms->world_size)
        return false;
    admit(core, attempt, node, enlist);
    if (bitset_is_full(&attempt->joined.present))
        all_joined(core, attempt);
    return true;
}

void muster_begin(struct core *core, struct attempt *attempt, const Pb__Enlist *chief)
{
    struct error error;
    consider(core, attempt, core->settings.node, chief, &error);
    attempt_advance(core, attempt);
}

static bool is_alive(const struct attempt *attempt)
{
    if (!attempt || attempt_is_superseded(attempt))
        return false;
    for (uint32_t rank = 0; rank < attempt->terms->world_size; rank++)
        if (attempt->ranks[rank].presence > PB__PRESENCE__STATE__HEARD)
            return false;
    return true;
}

static void refuse_newcomer(const struct attempt *attempt, uint32_t rank, const char *launch_id,
                            struct error *error)
{
    bool duplicate = attempt->state == ATTEMPT_FORMING && attempt_has_rank(attempt, rank) &&
                     strcmp(launch_id, attempt->terms->launch_id) == 0;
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
                  attempt->terms->world_size, rank_describe(attempt, 0).text);
}

static bool has_room_for(const struct attempt *attempt, const Pb__Join *join)
{
    return attempt && attempt->state == ATTEMPT_FORMING && !attempt_has_rank(attempt, join->rank) &&
           strcmp(join->launch_id, attempt->terms->launch_id) == 0;
}

void muster_enlist(struct core *core, struct attempt *attempt, uint64_t sender,
                   const struct job *job, const Pb__Enlist *enlist)
{
    struct error error = {0};
    if (has_room_for(attempt, enlist->join)) {
        if (consider(core, attempt, sender, enlist, &error)) {
            attempt_advance(core, attempt);
            return;
        }
    } else if (is_alive(attempt)) {
        refuse_newcomer(attempt, enlist->join->rank, enlist->join->launch_id, &error);
    }
    Pb__Answer answer = MESSAGE(answer, .session = enlist->session, .failure = WIRE_ERROR(&error),
                                .later = !error.code);
    emit_to_peer(core, sender, job, 0, PEER(ANSWER, answer, &answer));
}

static void give_way(struct core *core, struct attempt *attempt)
{
    if (attempt->state == ATTEMPT_FORMING) {
        struct error fenced;
        attempt_set_fenced_error(attempt, &fenced);
        fail_to_start(core, attempt, &fenced);
    } else if (attempt->state == ATTEMPT_RUNNING) {
        attempt_supersede(core, attempt, ATTEMPT_YIELDING);
    }
    attempt_advance(core, attempt);
}

void muster_yield(struct core *core, struct attempt *attempt, uint64_t sender,
                  const struct job *job, const Pb__Peer *message)
{
    struct error error = {0};
    if (is_alive(attempt))
        refuse_newcomer(attempt, 0, message->yield->launch_id, &error);
    else if (attempt)
        give_way(core, attempt);

    const struct attempt *left = attempt_find(core, job, message->attempt);
    Pb__YieldAnswer answer =
        MESSAGE(yield_answer, .claim = message->yield->claim, .failure = WIRE_ERROR(&error),
                .finishing = left && left->state != ATTEMPT_FENCED);
    emit_to_peer(core, sender, job, message->attempt, PEER(YIELD_ANSWER, yield_answer, &answer));
}

static void describe_departure(const struct attempt *attempt, uint32_t rank, struct error *error)
{
    struct rank_text who = rank_describe(attempt, rank);
    switch (attempt->ranks[rank].presence) {
    case PB__PRESENCE__STATE__LEFT:
        error_set(error, ERROR_PEER_LOST, "%s has left the job; all ranks must make the same calls",
                  who.text);
        break;
    case PB__PRESENCE__STATE__DISMISSED:
        error_set(error, ERROR_UNAVAILABLE, "the epochd of %s is stopping", who.text);
        break;
    default:
        error_set(error, ERROR_PEER_LOST, "%s has died; launch the job again to resume", who.text);
        break;
    }
}

static void depart(struct core *core, struct attempt *attempt, uint32_t rank)
{
    struct error error;
    describe_departure(attempt, rank, &error);
    attempt->gone++;
    if (attempt->ranks[rank].presence == PB__PRESENCE__STATE__DIED)
        emit_log(core, LOG_WARNING, &attempt->job, "%s has died",
                 rank_describe(attempt, rank).text);
    if (attempt->state == ATTEMPT_FORMING) {
        fail_to_start(core, attempt, attempt->disagreement.code ? &attempt->disagreement : &error);
        return;
    }

    /* What it handed over before it went can still be committed. */
    uint64_t first_missed = attempt->ranks[rank].next_save;
    if (!attempt->shortage.code || first_missed < attempt->shortage_from) {
        attempt->shortage = error;
        attempt->shortage_from = first_missed;
        attempt_publish_standing(core, attempt);
        saves_fail_refused(core, attempt);
    }
    call_fail(core, attempt, &error);
}

void muster_set_presence(struct core *core, struct attempt *attempt, const Pb__Presence *presence)
{
    if (!attempt_has_rank(attempt, presence->rank) ||
        attempt->ranks[presence->rank].presence > PB__PRESENCE__STATE__SILENT)
        return;
    attempt->ranks[presence->rank].presence = presence->state;
    if (presence->state > PB__PRESENCE__STATE__SILENT)
        depart(core, attempt, presence->rank);
}

void muster_tick(struct core *core, struct attempt *attempt)
{
    if (attempt->state != ATTEMPT_FORMING)
        return;
    struct error error;
    bool waiting = roll_awaits_ranks(core, &attempt->joined, attempt,
                                     "join; check the launcher and the world size", &error);
    bool lingered = core->now.steady_ms - attempt->joined.since_ms >= DISAGREEMENT_LINGER_MS;
    if (attempt->disagreement.code && (lingered || !waiting))
        fail_to_start(core, attempt, &attempt->disagreement);
    else if (!waiting)
        fail_to_start(core, attempt, &error);
}
