/*
 * Nothing is remembered between ballots: a rank repeats its wish until it is cued, and each promise
 * carries the rank's last cue. If a ruling reached only some ranks, the others are still bound by
 * their promises, and the next ballot, under any coordinator, gives them the same cue.
 */
#include "daemon/core/coordinator/ballot.h"

#include <string.h>

#include "daemon/core/coordinator/ending.h"
#include "daemon/core/coordinator/roll.h"

struct ballot {
    uint64_t id;
    Pb__Wish *wish;
    struct roll ranks;
    uint64_t most_turns, lowest_serial;
    Pb__Cue *newest; /* NULL if no rank has had one */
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

static void begin(struct core *core, struct attempt *attempt, const Pb__Wish *wish)
{
    struct ballot *ballot = attempt->ballot = memory_new(struct ballot);
    *ballot = (struct ballot){.id = core_new_id(core),
                              .wish = message_copy(wish),
                              .ranks = roll_make(attempt->terms->world_size),
                              .lowest_serial = UINT64_MAX};
    ballot->ranks.since_ms = core->now.steady_ms;
    ballot->ranks.timeout_ms = core->settings.failure_timeout_ms;
    Pb__Poll poll = MESSAGE(poll, .ballot = ballot->id, .series = wish->series);
    attempt_broadcast(core, attempt, NOTICE(POLL, poll, &poll));
}

void ballot_wish(struct core *core, struct attempt *attempt, uint64_t sender, const Pb__Wish *wish)
{
    if (attempt->ballot) {
        Pb__Wish *first = attempt->ballot->wish;
        if (wish->kind > first->kind && wish->seen == first->seen &&
            strcmp(wish->series, first->series) == 0)
            first->kind = wish->kind;
        return;
    }
    struct error error;
    bool hopeless = is_hopeless(attempt, &error);
    if (!hopeless && all_can_answer(attempt, &error)) {
        begin(core, attempt, wish);
    } else if (hopeless || !attempt->away || attempt->shortage.code) {
        /* Otherwise a daemon may only be restarting, which is worth waiting for. */
        Pb__Ruling ruling = MESSAGE(ruling, .whole = hopeless, .failure = WIRE_ERROR(&error));
        attempt_send(core, attempt, sender, NOTICE(RULING, ruling, &ruling));
    }
}

void ballot_promise(struct core *core, struct attempt *attempt, const Pb__RankPromise *promise)
{
    struct ballot *ballot = attempt->ballot;
    const Pb__Promise *given = promise->promise;
    if (!ballot || given->ballot != ballot->id || !attempt_has_rank(attempt, promise->rank))
        return;
    roll_add_rank(core, &ballot->ranks, attempt, promise->rank);
    uint64_t serial = given->last ? given->last->serial : 0;
    if (given->turns > ballot->most_turns)
        ballot->most_turns = given->turns;
    if (serial < ballot->lowest_serial)
        ballot->lowest_serial = serial;
    if (serial > (ballot->newest ? ballot->newest->serial : 0)) {
        message_free(ballot->newest);
        ballot->newest = message_copy(given->last);
    }
}

static void end(struct core *core, struct attempt *attempt, Pb__Ruling *ruling)
{
    struct ballot *ballot = attempt->ballot;
    ruling->ballot = ballot->id;
    attempt_broadcast(core, attempt, NOTICE(RULING, ruling, ruling));
    roll_clear(&ballot->ranks);
    message_free(ballot->wish);
    message_free(ballot->newest);
    free(ballot);
    attempt->ballot = NULL;
}

/* A wish that has crossed a cue on the way may have been met by it. */
static void rule(struct core *core, struct attempt *attempt)
{
    const struct ballot *ballot = attempt->ballot;
    const Pb__Wish *wish = ballot->wish;
    uint64_t serial = ballot->newest ? ballot->newest->serial : 0;
    Pb__Cue cue =
        MESSAGE(cue, .serial = serial + 1, .series = wish->series, .turn = ballot->most_turns + 1,
                .stop = wish->kind == PB__WISH__KIND__STOP);
    bool is_new = wish->kind != PB__WISH__KIND__RULING && wish->seen == serial &&
                  ballot->lowest_serial == serial;
    if (is_new && cue.stop)
        ending_note(attempt, "it was asked to stop, by a signal, an operator or the program");
    if (is_new)
        attempt_log(core, cue.stop ? LOG_NOTICE : LOG_DEBUG, attempt,
                    "the ranks have agreed to save%s", cue.stop ? " and stop" : "");
    end(core, attempt,
        &(Pb__Ruling)MESSAGE(ruling, .whole = true, .cue = is_new ? &cue : ballot->newest));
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
            &(Pb__Ruling)MESSAGE(ruling, .whole = true, .failure = WIRE_ERROR(&error)));
    else if (attempt->away || !roll_awaits_ranks(core, &ballot->ranks, attempt, "answer", &error))
        end(core, attempt, &(Pb__Ruling)MESSAGE(ruling, .failure = WIRE_ERROR(&error)));
}
