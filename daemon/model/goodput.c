/*
 * A launch's time, from its chief's join until training stopped, has four parts:
 *
 *   restore  until all ranks had joined and restored
 *   lost     from the last checkpoint of its own that training went on from, to a failure
 *   stall    in which saves held training up, before that checkpoint
 *   the rest, which is training that was kept
 *
 * After a failure, the job is down until the next launch. One that never got to train is down
 * throughout.
 */
#include "daemon/model/goodput.h"

#include <string.h>
#include <sys/param.h>

#include "common/text.h"

/* The clocks of two nodes may differ. */
static uint64_t ms_between(int64_t from_ms, int64_t to_ms)
{
    return to_ms > from_ms ? (uint64_t)to_ms - (uint64_t)from_ms : 0;
}

static uint64_t excess(uint64_t value, uint64_t base)
{
    return value > base ? value - base : 0;
}

static bool has_failed(const Pb__PastLaunch *launch)
{
    return launch->ending && launch->ending->failed;
}

static bool has_committed(const Pb__PastLaunch *launch)
{
    return launch->work && launch->work->saved;
}

int64_t goodput_last_active_ms(const Pb__PastLaunch *launch)
{
    int64_t ms = launch->started_ms;
    if (launch->work && launch->work->began)
        ms = MAX(ms, launch->work->began->at_ms);
    if (has_committed(launch))
        ms = MAX(ms, launch->work->saved->at_ms);
    return launch->ending ? MAX(ms, launch->ending->stopped_ms) : ms;
}

/* As when a program closes at its time limit, and does not save first. */
static bool has_left_steps_unsaved(const Pb__PastLaunch *launch)
{
    const Pb__Work *work = launch->work;
    const Pb__Milestone *last = !work ? NULL : work->saved ? work->saved : work->began;
    return last && launch->ending && launch->ending->cause && launch->ending->steps > last->steps;
}

/* A later launch may have gone on from an older checkpoint, as after damage or a rollback. */
static Pb__Milestone find_kept(const Pb__JobRecord *record, size_t index, Pb__Milestone end)
{
    const Pb__PastLaunch *launch = record->launches[index];
    const Pb__Milestone *last = has_committed(launch) ? launch->work->saved : NULL;
    bool is_all_kept = !has_failed(launch) && !has_left_steps_unsaved(launch);
    Pb__Milestone kept = is_all_kept ? end : last ? *last : (Pb__Milestone)PB__MILESTONE__INIT;
    for (size_t i = index + 1; last && i < record->n_launches; i++) {
        const Pb__Milestone *resumed =
            has_committed(record->launches[i]) ? record->launches[i]->work->resumed : NULL;
        if (resumed && resumed->at_ms < last->at_ms)
            kept = *(last = resumed);
    }
    return kept;
}

Pb__LaunchCost goodput_of_launch(const Pb__JobRecord *record, size_t index,
                                 const struct running_launch *running)
{
    const Pb__PastLaunch *launch = record->launches[index];
    const Pb__Ending *ending = launch->ending;
    const Pb__Work *work = running && running->work ? running->work : launch->work;
    Pb__Milestone end =
        MESSAGE(milestone, .at_ms = running ? running->now_ms : goodput_last_active_ms(launch),
                .steps = ending ? ending->steps : 0);
    Pb__LaunchCost cost =
        MESSAGE(launch_cost, .started_ms = launch->started_ms, .ended_ms = end.at_ms, .launches = 1,
                .failures = has_failed(launch), .node = has_failed(launch) ? ending->node : NULL,
                .repeats = has_failed(launch) && launch->failures_before && !has_committed(launch),
                .cause = ending ? ending->cause : NULL, .scheduler_job = launch->scheduler_job);
    if (has_failed(launch) && index + 1 < record->n_launches)
        cost.down_ms = ms_between(end.at_ms, record->launches[index + 1]->started_ms);
    if (work && !work->began && has_failed(launch)) {
        cost.down_ms += ms_between(launch->started_ms, end.at_ms);
        return cost;
    }

    Pb__Milestone began = !work ? (Pb__Milestone)MESSAGE(milestone, .at_ms = cost.started_ms)
                          : work->began ? *work->began
                                        : end;
    Pb__Milestone kept = find_kept(record, index, end);
    cost.run_ms = ms_between(launch->started_ms, end.at_ms);
    cost.restore_ms = ms_between(launch->started_ms, began.at_ms);
    cost.lost_ms = ms_between(MAX(kept.at_ms, began.at_ms), end.at_ms);
    cost.lost_steps = excess(end.steps, MAX(kept.steps, began.steps));
    cost.stall_ms = MIN(work ? work->stall_ms : 0, ms_between(began.at_ms, kept.at_ms));
    return cost;
}

uint32_t goodput_failures_in_a_row(const Pb__JobRecord *record)
{
    const Pb__PastLaunch *last =
        record->n_launches ? record->launches[record->n_launches - 1] : NULL;
    if (!last || (last->ending && !last->ending->cause))
        return 0;
    return (has_committed(last) ? 0 : last->failures_before) + has_failed(last);
}

static bool is_same_text(const char *a, const char *b)
{
    return a && b ? strcmp(a, b) == 0 : a == b;
}

static Pb__LaunchCost add_up(const Pb__LaunchCost *older, const Pb__LaunchCost *newer)
{
    Pb__LaunchCost sum = *newer;
    sum.started_ms = older->started_ms;
    sum.launches += older->launches;
    sum.failures += older->failures;
    sum.repeats += older->repeats;
    sum.run_ms += older->run_ms;
    sum.restore_ms += older->restore_ms;
    sum.lost_ms += older->lost_ms;
    sum.lost_steps += older->lost_steps;
    sum.stall_ms += older->stall_ms;
    sum.down_ms += older->down_ms;
    sum.node = is_same_text(older->node, newer->node) ? newer->node : NULL;
    sum.scheduler_job =
        is_same_text(older->scheduler_job, newer->scheduler_job) ? newer->scheduler_job : NULL;
    return sum;
}

/* The two that lie closest in time and blame the same node, or else the two oldest. */
static void add_up_two(Pb__JobRecord *record, Pb__LaunchCost *sum)
{
    Pb__LaunchCost **costs = record->costs;
    size_t older = 0;
    size_t newer = 1;
    uint64_t shortest_ms = UINT64_MAX;
    for (size_t i = 0; i < record->n_costs; i++) {
        for (size_t j = i + 1; j < record->n_costs; j++) {
            uint64_t ms = ms_between(costs[i]->started_ms, costs[j]->ended_ms);
            if (ms < shortest_ms && is_same_text(costs[i]->node, costs[j]->node)) {
                shortest_ms = ms;
                older = i;
                newer = j;
            }
        }
    }
    *sum = add_up(costs[older], costs[newer]);
    costs[newer] = sum;
    record->n_costs--;
    memmove(&costs[older], &costs[older + 1], (record->n_costs - older) * sizeof(Pb__LaunchCost *));
}

void goodput_keep_oldest(Pb__JobRecord *record, struct cost_room *room, int64_t now_ms)
{
    size_t count = 0;
    for (size_t i = 0; i < record->n_costs && count < LIMIT_LAUNCH_COSTS; i++)
        if (ms_between(record->costs[i]->ended_ms, now_ms) <= LIMIT_REPORT_MS)
            room->all[count++] = record->costs[i];
    if (goodput_is_known(record->launches[0])) {
        room->added = goodput_of_launch(record, 0, NULL);
        if (room->added.cause) {
            text_copy(room->cause, sizeof room->cause, room->added.cause);
            room->added.cause = room->cause;
        }
        room->all[count++] = &room->added;
    }
    record->costs = room->all;
    record->n_costs = count;
    if (count > LIMIT_LAUNCH_COSTS)
        add_up_two(record, &room->sum);
}

struct goodput_baseline goodput_baseline_of(const Pb__JobRecord *record)
{
    struct goodput_baseline baseline = {0};
    for (size_t i = 0; record && i < record->n_launches && i < LIMIT_PAST_LAUNCHES; i++)
        if (goodput_is_known(record->launches[i]))
            baseline.launches[baseline.count++] = goodput_of_launch(record, i, NULL);
    return baseline;
}

void goodput_add_growth(struct goodput_totals *totals, const struct goodput_baseline *before,
                        const Pb__JobRecord *record)
{
    struct goodput_baseline after = goodput_baseline_of(record);
    for (const Pb__LaunchCost *new = after.launches; new < after.launches + after.count; new ++) {
        Pb__LaunchCost old = PB__LAUNCH_COST__INIT;
        for (size_t i = 0; i < before->count; i++)
            old = before->launches[i].started_ms == new->started_ms ? before->launches[i] : old;
        totals->failures += excess(new->failures, old.failures);
        totals->run_ms += excess(new->run_ms, old.run_ms);
        totals->lost_ms += excess(new->lost_ms, old.lost_ms);
        totals->down_ms += excess(new->down_ms, old.down_ms);
        totals->restore_ms += excess(new->restore_ms, old.restore_ms);
        totals->stall_ms += excess(new->stall_ms, old.stall_ms);
    }
}
