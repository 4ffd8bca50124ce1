#include "daemon/core/coordinator/presence.h"

#include <syslog.h>

#include "common/error.h"
#include "daemon/base/bitset.h"
#include "daemon/core/coordinator/advance.h"
#include "daemon/core/coordinator/attempt.h"
#include "daemon/core/coordinator/barrier.h"
#include "daemon/core/coordinator/collective.h"
#include "daemon/core/coordinator/launch_end.h"
#include "daemon/core/coordinator/launch_work.h"
#include "daemon/core/coordinator/save.h"
#include "daemon/core/state/state.h"
#include "daemon/model/message.h"

/* Returns whether the attempt was still forming, and so has failed. */
static bool fail_if_forming(struct core *core, struct attempt *attempt, const struct error *error)
{
    if (attempt->state != ATTEMPT_FORMING)
        return false;
    attempt_fail(core, attempt, attempt->disagreement.code ? &attempt->disagreement : error);
    return true;
}

static void depart(struct core *core, struct attempt *attempt, uint32_t rank)
{
    struct error error;
    struct rank_text who = rank_describe(attempt, rank);
    attempt->gone++;
    if (attempt->ranks[rank].presence == PB__PRESENCE__STATE__LEFT) {
        error_set(&error, ERROR_PEER_LOST,
                  "%s has left the job; all ranks must make the same calls", who.text);
    } else {
        error_set(&error, ERROR_PEER_LOST, "%s has died; launch the job again to resume", who.text);
        rank_log(core, LOG_WARNING, attempt, rank, "%s has died", who.text);
        attempt->has_crashed = true;
    }
    if (fail_if_forming(core, attempt, &error))
        return;
    launch_end_note_faults(attempt);

    /* What it handed over before it went can still be committed. */
    uint64_t first_missed = attempt->ranks[rank].next_save;
    if (attempt->gone == 1 || first_missed < attempt->missing_from) {
        attempt->missing_rank = error;
        attempt->missing_from = first_missed;
        attempt_publish_save_refusals(core, attempt);
        saves_fail_refused(core, attempt);
    }
    collective_fail(core, attempt, &error);
}

static void go_away(struct attempt *attempt, struct rank *rank, int64_t since_ms)
{
    bool was_silent = rank->presence == PB__PRESENCE__STATE__SILENT;
    rank->presence = PB__PRESENCE__STATE__AWAY;
    rank->since_ms = since_ms;
    rank->heard_ms = was_silent ? rank->heard_ms : since_ms;
    attempt->away++;
}

static void do_without(struct core *core, struct attempt *attempt, size_t member,
                       const struct error *error)
{
    if (!fail_if_forming(core, attempt, error)) {
        saves_fail_of_member(core, attempt, member, error);
        collective_lose_member(core, attempt, member);
    }
}

void presence_set(struct core *core, struct attempt *attempt, const Pb__Presence *presence)
{
    if (!attempt_has_rank(attempt, presence->rank) ||
        (unsigned)presence->state > PB__PRESENCE__STATE__DIED)
        return;
    struct rank *rank = &attempt->ranks[presence->rank];
    if (rank->presence > PB__PRESENCE__STATE__SILENT)
        return;
    if (presence->has_next_save)
        saves_skip_to(core, attempt, presence->rank, presence->next_save);
    if (presence->has_stalled_ms && !rank->stalled)
        rank_log(core, LOG_WARNING, attempt, presence->rank,
                 "%s is alive, but has made no progress for %g s",
                 rank_describe(attempt, presence->rank).text, (double)presence->stalled_ms / 1000);
    launch_work_note_steps(attempt, presence->rank, presence->steps);
    if (presence->error)
        launch_end_note_error(core, attempt, presence);
    rank->heard_ms = core->now.steady_ms - presence->silent_ms;
    rank->presence = presence->state;
    rank->stalled = presence->has_stalled_ms;
    rank->since_ms = core->now.steady_ms - (rank_is_stalled(rank) ? presence->stalled_ms : 0);
    if (presence->state == PB__PRESENCE__STATE__AWAY) {
        struct error error;
        error_set(&error, ERROR_PEER_LOST, "the epochd of %s is stopping",
                  rank_describe(attempt, presence->rank).text);
        go_away(attempt, rank, core->now.steady_ms);
        do_without(core, attempt, rank->member, &error);
    } else if (presence->state > PB__PRESENCE__STATE__AWAY) {
        depart(core, attempt, presence->rank);
    }
}

void presence_publish_absence(struct core *core, struct attempt *attempt)
{
    if (attempt->gone)
        return;
    struct error absence = {0};
    ranks_may_come_back(core, attempt, &(struct bitset){0}, &absence);
    if (absence.code == attempt->missing_rank.code)
        return;
    attempt->missing_rank = absence;
    attempt->missing_from = 0;
    attempt_publish_save_refusals(core, attempt);
}

void presence_lose_node(struct core *core, struct attempt *attempt, uint64_t node, int64_t since_ms)
{
    size_t member = attempt_member_index(attempt, node);
    if (member == attempt->member_count || attempt->members[member]->lost)
        return;
    attempt->members[member]->lost = true;
    for (uint32_t i = 0; i < attempt->join->world_size; i++) {
        struct rank *rank = &attempt->ranks[i];
        if (rank->member == member && (rank->presence == PB__PRESENCE__STATE__ALIVE ||
                                       rank->presence == PB__PRESENCE__STATE__SILENT))
            go_away(attempt, rank, since_ms);
    }
    struct error error;
    error_set(&error, ERROR_PEER_LOST, "node %s is out of reach", attempt->members[member]->name);
    do_without(core, attempt, member, &error);
}
