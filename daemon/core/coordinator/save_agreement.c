/*
 * Nothing is remembered between polls: a rank repeats its proposal until it has a save point, and
 * each promise carries the rank's last save point. If a decision reached only some ranks, the
 * others are still bound by their promises, and the next agreement, under any coordinator, gives
 * them the same save point.
 */
#include "daemon/core/coordinator/save_agreement.h"

#include <stdlib.h>
#include <string.h>
#include <syslog.h>

#include "common/error.h"
#include "daemon/base/bitset.h"
#include "daemon/base/memory.h"
#include "daemon/core/coordinator/attempt.h"
#include "daemon/core/coordinator/barrier.h"
#include "daemon/core/coordinator/launch_end.h"
#include "daemon/core/state/state.h"
#include "daemon/model/message.h"

struct agreement {
    uint64_t id;
    Pb__Proposal *proposal;
    struct barrier ranks;
    uint64_t most_checks, lowest_serial;
    Pb__SavePoint *newest; /* NULL if no rank has had one */
};

/* No save can be made together any more, so no promise is worth keeping. */
static bool is_impossible(const struct attempt *attempt, struct error *error)
{
    if (!attempt_is_superseded(attempt) && !attempt->gone)
        return false;
    *error = attempt_is_superseded(attempt) ? attempt->refusal : attempt->missing_rank;
    return true;
}

/* An agreement that has to wait for a rank would hold up all the others. */
static bool all_can_answer(const struct attempt *attempt, struct error *error)
{
    for (uint32_t rank = 0; rank < attempt->join->world_size; rank++)
        if (attempt->ranks[rank].presence != PB__PRESENCE__STATE__ALIVE)
            return fail(error, ERROR_PEER_LOST, "%s does not answer",
                        rank_describe(attempt, rank).text);
    return true;
}

static void begin(struct core *core, struct attempt *attempt, const Pb__Proposal *proposal)
{
    struct agreement *agreement = attempt->agreement = memory_new(struct agreement);
    *agreement = (struct agreement){.id = core_new_id(core),
                                    .proposal = message_copy(proposal),
                                    .ranks = barrier_make(attempt->join->world_size),
                                    .lowest_serial = UINT64_MAX};
    agreement->ranks.since_ms = core->now.steady_ms;
    agreement->ranks.timeout_ms = core->settings.failure_timeout_ms;
    Pb__Poll poll = MESSAGE(poll, .poll_id = agreement->id, .series = proposal->series);
    attempt_broadcast(core, attempt, NOTICE(POLL, poll, &poll));
}

void save_agreement_propose(struct core *core, struct attempt *attempt, uint64_t sender,
                            const Pb__Proposal *proposal)
{
    if (attempt->agreement) {
        Pb__Proposal *first = attempt->agreement->proposal;
        if (proposal->kind > first->kind && proposal->seen == first->seen &&
            strcmp(proposal->series, first->series) == 0)
            first->kind = proposal->kind;
        return;
    }
    struct error error;
    bool impossible = is_impossible(attempt, &error);
    if (!impossible && all_can_answer(attempt, &error)) {
        begin(core, attempt, proposal);
    } else if (impossible || !attempt->away || attempt->missing_rank.code) {
        /* Otherwise a daemon may only be restarting, which is worth waiting for. */
        Pb__Decision decision =
            MESSAGE(decision, .releases_all = impossible, .failure = WIRE_ERROR(&error));
        attempt_send(core, attempt, sender, NOTICE(DECISION, decision, &decision));
    }
}

void save_agreement_promise(struct core *core, struct attempt *attempt,
                            const Pb__RankPromise *promise)
{
    struct agreement *agreement = attempt->agreement;
    const Pb__Promise *given = promise->promise;
    if (!agreement || given->poll_id != agreement->id || !attempt_has_rank(attempt, promise->rank))
        return;
    barrier_add_rank(core, &agreement->ranks, attempt, promise->rank);
    uint64_t serial = given->last ? given->last->serial : 0;
    if (given->checks > agreement->most_checks)
        agreement->most_checks = given->checks;
    if (serial < agreement->lowest_serial)
        agreement->lowest_serial = serial;
    if (serial > (agreement->newest ? agreement->newest->serial : 0)) {
        message_free(agreement->newest);
        agreement->newest = message_copy(given->last);
    }
}

static void end(struct core *core, struct attempt *attempt, Pb__Decision *decision)
{
    struct agreement *agreement = attempt->agreement;
    decision->poll_id = agreement->id;
    attempt_broadcast(core, attempt, NOTICE(DECISION, decision, decision));
    barrier_clear(&agreement->ranks);
    message_free(agreement->proposal);
    message_free(agreement->newest);
    free(agreement);
    attempt->agreement = NULL;
}

/* A proposal that has crossed a save point on the way may have been met by it. */
static void decide(struct core *core, struct attempt *attempt)
{
    const struct agreement *agreement = attempt->agreement;
    const Pb__Proposal *proposal = agreement->proposal;
    uint64_t serial = agreement->newest ? agreement->newest->serial : 0;
    Pb__SavePoint save_point = MESSAGE(save_point, .serial = serial + 1, .series = proposal->series,
                                       .check = agreement->most_checks + 1,
                                       .stop = proposal->kind == PB__PROPOSAL__KIND__STOP);
    bool is_new = proposal->kind != PB__PROPOSAL__KIND__DECISION && proposal->seen == serial &&
                  agreement->lowest_serial == serial;
    if (is_new && save_point.stop)
        launch_end_note_stop(core, attempt);
    if (is_new)
        attempt_log(core, save_point.stop ? LOG_NOTICE : LOG_DEBUG, attempt,
                    "the ranks have agreed to save%s", save_point.stop ? " and stop" : "");
    end(core, attempt,
        &(Pb__Decision)MESSAGE(decision, .releases_all = true,
                               .save_point = is_new ? &save_point : agreement->newest));
}

void save_agreement_advance(struct core *core, struct attempt *attempt)
{
    const struct agreement *agreement = attempt->agreement;
    struct error error = {0};
    if (!agreement)
        return;
    if (bitset_is_full(&agreement->ranks.present))
        decide(core, attempt);
    else if (is_impossible(attempt, &error))
        end(core, attempt,
            &(Pb__Decision)MESSAGE(decision, .releases_all = true, .failure = WIRE_ERROR(&error)));
    else if (attempt->away ||
             !barrier_awaits_ranks(core, &agreement->ranks, attempt, "answer", &error))
        end(core, attempt, &(Pb__Decision)MESSAGE(decision, .failure = WIRE_ERROR(&error)));
}
