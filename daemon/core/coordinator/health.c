#include "daemon/core/coordinator/health.h"

#include "daemon/base/bitset.h"
#include "daemon/base/memory.h"
#include "daemon/core/cluster/rpc.h"
#include "daemon/core/coordinator/attempt.h"
#include "daemon/core/coordinator/collective.h"
#include "daemon/core/coordinator/launch_work.h"
#include "daemon/core/coordinator/save.h"
#include "daemon/core/coordinator/staging.h"
#include "daemon/core/state/state.h"
#include "daemon/model/message.h"
#include "proto/limits.h"

uint32_t health_count_stalled(const struct attempt *attempt)
{
    uint32_t count = 0;
    for (uint32_t i = 0; i < attempt->join->world_size; i++)
        count += rank_is_stalled(&attempt->ranks[i]);
    return count;
}

/* Those that have reached the step that others are awaited for, or NULL. */
static const struct barrier *find_wait(const struct attempt *attempt, char **step)
{
    const struct barrier *saving = saves_find_wait(attempt);
    *step = saving ? "save" : "join";
    if (attempt->state == ATTEMPT_FORMING)
        return &attempt->joined;
    return saving ? saving : collective_find_wait(attempt, step);
}

static Pb__RankRow describe_rank(const struct core *core, const struct attempt *attempt,
                                 const struct barrier *wait, uint32_t number)
{
    static char *const states[] = {"absent", "working", "silent", "away", "left", "died"};
    const struct rank *rank = &attempt->ranks[number];
    bool stalled = rank_is_stalled(rank);
    return (Pb__RankRow)MESSAGE(
        rank_row, .rank = number, .state = stalled ? "stalled" : states[rank->presence],
        .awaited = wait && !bitset_has(&wait->present, number),
        .node = rank->pid ? attempt->members[rank->member]->name : NULL, .has_pid = rank->pid != 0,
        .pid = rank->pid, .has_lasted_ms = stalled || rank->presence > PB__PRESENCE__STATE__ALIVE,
        .lasted_ms = core->now.steady_ms - rank->since_ms);
}

static void list_ranks(const struct core *core, const struct attempt *attempt,
                       const struct barrier *wait, bool abnormal, Pb__AttemptStatus *attempt_status)
{
    for (uint32_t i = 0; i < attempt->join->world_size && attempt_status->n_ranks < LIMIT_RANK_ROWS;
         i++) {
        Pb__RankRow row = describe_rank(core, attempt, wait, i);
        if ((row.awaited || row.has_lasted_ms) == abnormal)
            array_append(attempt_status->ranks, attempt_status->n_ranks, message_copy(&row));
    }
}

static Pb__Wait describe_wait(const struct core *core, const struct barrier *barrier, char *step)
{
    Pb__Wait wait =
        MESSAGE(wait, .step = step, .waited_ms = core->now.steady_ms - barrier->since_ms,
                .ranks = (uint32_t)(barrier->present.capacity - barrier->present.count));
    while (bitset_has(&barrier->present, wait.first_rank))
        wait.first_rank++;
    return wait;
}

static Pb__Staged describe_staged(const struct core *core, const struct save *save)
{
    return (Pb__Staged)MESSAGE(staged, .series = save->chief->series,
                               .position = save->chief->position,
                               .at_ms = core_to_unix_ms(core, save->begun_ms));
}

void health_report(struct core *core, const struct attempt *attempt, struct rpc_caller caller)
{
    if (!attempt) {
        rpc_finish(core, caller, NULL);
        return;
    }
    char *step;
    const struct barrier *barrier = find_wait(attempt, &step);
    Pb__Wait wait = barrier ? describe_wait(core, barrier, step) : (Pb__Wait)PB__WAIT__INIT;
    const struct save *save = staging_find(attempt);
    Pb__Staged staged = save ? describe_staged(core, save) : (Pb__Staged)PB__STAGED__INIT;
    Pb__JobHealth health =
        MESSAGE(job_health, .stalled_ranks = health_count_stalled(attempt),
                .failed_saves = attempt->failing,
                .last_failure = attempt->failing ? WIRE_ERROR(&attempt->last_failure) : NULL,
                .wait = barrier ? &wait : NULL, .staged = save ? &staged : NULL);
    for (uint32_t i = 0; i < attempt->join->world_size; i++)
        health.missing_ranks += attempt->ranks[i].presence != PB__PRESENCE__STATE__ALIVE &&
                                attempt->ranks[i].presence != PB__PRESENCE__STATE__LEFT;

    struct launch_work so_far = attempt->work;
    Pb__Work work = launch_work_describe(&so_far);
    Pb__AttemptStatus attempt_status = MESSAGE(
        attempt_status, .work = &work, .forming = attempt->state == ATTEMPT_FORMING,
        .health = &health,
        .workers = (uint32_t)attempt->joined.present.count - attempt->gone - attempt->away,
        .n_failures = attempt->failure_count, .failures = (Pb__EventRow **)attempt->failures);
    list_ranks(core, attempt, barrier, true, &attempt_status);
    list_ranks(core, attempt, barrier, false, &attempt_status);
    rpc_reply(core, caller, &(Pb__RpcReply)MESSAGE(rpc_reply, .attempt_status = &attempt_status));
    messages_free(attempt_status.ranks, attempt_status.n_ranks);
}
