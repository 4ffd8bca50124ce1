#include "client/lib/job/schedule.h"

#include "common/clock.h"

#define NOWHERE ((epochd_position){EPOCHD_UNSET, EPOCHD_UNSET})

void cadence_init(struct cadence *cadence)
{
    *cadence =
        (struct cadence){.asked = NOWHERE, .saved = NOWHERE, .rested_since_ns = clock_steady_ns()};
}

void cadence_forget_place(struct cadence *cadence)
{
    cadence->asked = NOWHERE;
    cadence->count = (struct step_count){0};
}

void cadence_note_stall(struct cadence *cadence, int64_t began_ns)
{
    cadence->rested_since_ns = clock_steady_ns();
    cadence->stall_ns = cadence->rested_since_ns - began_ns;
}

static bool passes_multiple(struct cadence *cadence, epochd_position position, uint64_t interval)
{
    uint64_t before = step_count_advance(&cadence->count, position);
    return interval && cadence->count.steps / interval > before / interval;
}

static bool has_rules(const pb_Policy *policy)
{
    return policy->every_epochs || policy->every_steps || policy->every_ms || policy->overhead != 0;
}

/* For a program that asks after each step, and never after an epoch. */
static bool has_left_an_epoch_unsaved(const struct cadence *cadence, const pb_Policy *policy,
                                      int64_t epoch)
{
    epochd_position last = cadence->asked;
    if (last.step == EPOCHD_UNSET || epoch <= last.epoch)
        return false;
    if (!has_rules(policy))
        return cadence->saved.epoch < last.epoch;
    return policy->every_epochs > 0 &&
           epoch / policy->every_epochs > last.epoch / policy->every_epochs &&
           !position_is(cadence->saved, (epochd_position){epoch - 1, EPOCHD_UNSET});
}

bool cadence_advance(struct cadence *cadence, const pb_Policy *policy, epochd_position position)
{
    bool is_late = has_left_an_epoch_unsaved(cadence, policy, position.epoch);
    cadence->asked = position;
    if (position.step != EPOCHD_UNSET)
        return passes_multiple(cadence, position, (uint64_t)policy->every_steps) || is_late;
    return policy->every_epochs > 0 ? (position.epoch + 1) % policy->every_epochs == 0
                                    : !has_rules(policy);
}

bool cadence_is_time(const struct cadence *cadence, const pb_Policy *policy, bool disk_is_idle)
{
    if (!policy->every_ms && policy->overhead == 0)
        return false;
    int64_t rested_ns = clock_steady_ns() - cadence->rested_since_ns;
    if (policy->every_ms && rested_ns / 1000000 >= policy->every_ms)
        return true;
    /* The first save is due at once, since its stall sets the pace. */
    return policy->overhead > 0 && disk_is_idle &&
           (double)(rested_ns + cadence->stall_ns) * policy->overhead >= (double)cadence->stall_ns;
}
