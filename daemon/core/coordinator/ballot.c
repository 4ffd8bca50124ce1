/*
 * Nothing is remembered between ballots: a rank repeats its proposal until it is cued, and each
 * promise carries the rank's last save_point. If a decision reached only some ranks, the others are
 * still bound by their promises, and the next ballot, under any coordinator, gives them the same
 * save_point.
 */
#include "daemon/core/coordinator/ballot.h"

#include <string.h>

#include "daemon/core/coordinator/ending.h"
#include "daemon/core/coordinator/roll.h"

struct ballot {
    uint64_t id;
    Pb__Proposal *proposal;
    struct roll ranks;
    uint64_t most_turns, lowest_serial;
    Pb__SavePoint *newest; /* NULL if no rank has had one */
};

/* No save can be made together any more, so no promise is worth keeping. */
static bool is_hopeless(const struct attempt *attempt, struct error *error)
{
    if (!attempt_is_superseded(attempt) && !attempt->gone)
        return false;
    *error = attempt_is_superseded(attempt) ? attempt->refusal : attempt->shortage;
    return true;
}

/* A ballot that has to wait for a rank would hold up all the others. */
static bool all_can_answer(const struct attempt *attempt, struct error *error)
{
    for (uint32_t rank = 0; rank < attempt->terms->world_size; rank++)
        if (attempt->ranks[rank].presence != PB__PRESENCE__STATE__HEARD)
            return fail(error, ERROR_PEER_LOST, "%s does not answer",
                        rank_describe(attempt, rank).text);
    return true;
}

static void begin(struct core *core, struct attempt *attempt, const Pb__Proposal *proposal)
{
    struct ballot *ballot = attempt->ballot = memory_new(struct ballot);
    *ballot = (struct ballot){.id = core_new_id(core),
                              .proposal = message_copy(proposal),
                              .ranks = roll_make(attempt->terms->world_size),
                              .lowest_serial = UINT64_MAX};
    ballot->ranks.since_ms = core->now.steady_ms;
    ballot->ranks.timeout_ms = core->settings.failure_timeout_ms;
    Pb__Poll poll = MESSAGE(poll, .poll_id = ballot->id, .series = proposal->series);
    attempt_broadcast(core, attempt, NOTICE(POLL, poll, &poll));
}

void ballot_proposal(struct core *core, struct attempt *attempt, uint64_t sender,
                     const Pb__Proposal *proposal)
{
    if (attempt->ballot) {
        Pb__Proposal *first = attempt->ballot->proposal;
        if (proposal->kind > first->kind && proposal->seen == first->seen &&
            strcmp(proposal->series, first->series) == 0)
            first->kind = proposal->kind;
        return;
    }
    struct error error;
    bool hopeless = is_hopeless(attempt, &error);
    if (!hopeless && all_can_answer(attempt, &error)) {
        begin(core, attempt, proposal);
    } else if (hopeless || !attempt->away || attempt->shortage.code) {
        /* Otherwise a daemon may only be restarting, which is worth waiting for. */
        Pb__Decision decision =
            MESSAGE(decision, .releases_all = hopeless, .failure = WIRE_ERROR(&error));
        attempt_send(core, attempt, sender, NOTICE(DECISION, decision, &decision));
    }
}

void ballot_promise(struct core *core, struct attempt *attempt, const Pb__RankPromise *promise)
{
    struct ballot *ballot = attempt->ballot;
    const Pb__Promise *given = promise->promise;
    if (!ballot || given->poll_id != ballot->id || !attempt_has_rank(attempt, promise->rank))
        return;
    roll_add_rank(core, &ballot->ranks, attempt, promise->rank);
    uint64_t serial = given->last ? given->last->serial : 0;
    if (given->checks > ballot->most_turns)
        ballot->most_turns = given->checks;
    if (serial < ballot->lowest_serial)
        ballot->lowest_serial = serial;
    if (serial > (ballot->newest ? ballot->newest->serial : 0)) {
        message_free(ballot->newest);
        ballot->newest = message_copy(given->last);
    }
}

static void end(struct core *core, struct attempt *attempt, Pb__Decision *decision)
{
    struct ballot *ballot = attempt->ballot;
    decision->poll_id = ballot->id;
    attempt_broadcast(core, attempt, NOTICE(DECISION, decision, decision));
    roll_clear(&ballot->ranks);
    message_free(ballot->proposal);
    message_free(ballot->newest);
    free(ballot);
    attempt->ballot = NULL;
}

/* A proposal that has crossed a save_point on the way may have been met by it. */
static void rule(struct core *core, struct attempt *attempt)
{
    const struct ballot *ballot = attempt->ballot;
    const Pb__Proposal *proposal = ballot->proposal;
    uint64_t serial = ballot->newest ? ballot->newest->serial : 0;
    Pb__SavePoint save_point = MESSAGE(save_point, .serial = serial + 1, .series = proposal->series,
                                       .check = ballot->most_turns + 1,
                                       .stop = proposal->kind == PB__PROPOSAL__KIND__STOP);
    bool is_new = proposal->kind != PB__PROPOSAL__KIND__DECISION && proposal->seen == serial &&
                  ballot->lowest_serial == serial;
    if (is_new && save_point.stop)
        ending_note(attempt, "it was asked to stop, by a signal, an operator or the program");
    if (is_new)
        attempt_log(core, save_point.stop ? LOG_NOTICE : LOG_DEBUG, attempt,
                    "the ranks have agreed to save%s", save_point.stop ? " and stop" : "");
    end(core, attempt,
        &(Pb__Decision)MESSAGE(decision, .releases_all = true,
                               .save_point = is_new ? &save_point : ballot->newest));
}

void ballot_advance(struct core *core, struct attempt *attempt)
{
    const struct ballot *ballot = attempt->ballot;
    struct error error = {0};
    if (!ballot)
        return;
    if (bitset_is_full(&ballot->ranks.present))
        rule(core, attempt);
    else if (is_hopeless(attempt, &error))
        end(core, attempt,
            &(Pb__Decision)MESSAGE(decision, .releases_all = true, .failure = WIRE_ERROR(&error)));
    else if (attempt->away || !roll_awaits_ranks(core, &ballot->ranks, attempt, "answer", &error))
        end(core, attempt, &(Pb__Decision)MESSAGE(decision, .failure = WIRE_ERROR(&error)));
}
