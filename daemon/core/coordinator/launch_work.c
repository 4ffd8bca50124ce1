#include "daemon/core/coordinator/launch_work.h"

#include <sys/param.h>

#include "daemon/core/coordinator/attempt.h"
#include "daemon/core/state/state.h"
#include "daemon/model/history.h"
#include "daemon/model/message.h"

static Pb__Milestone copy_of(const Pb__Milestone *milestone)
{
    return (Pb__Milestone)MESSAGE(milestone, .at_ms = milestone ? milestone->at_ms : 0,
                                  .steps = milestone ? milestone->steps : 0);
}

void launch_work_recall(struct attempt *attempt)
{
    const Pb__JobRecord *record = attempt->ledger.record;
    const Pb__PastLaunch *launch = history_find_launch(record, record->launch);
    Pb__Milestone start = MESSAGE(milestone, .at_ms = record->started_ms);
    const Pb__Work *work =
        launch && launch->work ? launch->work : &(Pb__Work)MESSAGE(work, .began = &start);
    attempt->work = (struct launch_work){.began = copy_of(work->began),
                                         .resumed = copy_of(work->resumed),
                                         .saved = copy_of(work->saved),
                                         .stall_ms = work->stall_ms};
}

void launch_work_begin(const struct core *core, struct attempt *attempt,
                       const Pb__Checkpoint *restored)
{
    /* A program may restore again at any time, say to evaluate its best model. */
    if (attempt->saves_begun || attempt->work.saved.at_ms)
        return;
    uint64_t steps = restored ? restored->steps : 0;
    attempt->work.began =
        (Pb__Milestone)MESSAGE(milestone, .at_ms = core->now.unix_ms, .steps = steps);
    attempt->work.resumed = (Pb__Milestone)MESSAGE(
        milestone, .at_ms = restored ? restored->created_ms : 0, .steps = steps);
}

void launch_work_note_steps(struct attempt *attempt, uint32_t rank, uint64_t steps)
{
    attempt->ranks[rank].steps = MAX(attempt->ranks[rank].steps, steps);
}

static Pb__Milestone *if_reached(Pb__Milestone *milestone)
{
    return milestone->at_ms ? milestone : NULL;
}

Pb__Work launch_work_describe(struct launch_work *work)
{
    return (Pb__Work)MESSAGE(work, .began = if_reached(&work->began),
                             .resumed = if_reached(&work->resumed),
                             .saved = if_reached(&work->saved), .stall_ms = work->stall_ms);
}
