#include "client/lib/job/schedule.h"

#include "common/clock.h"

#define NO_POSITION ((epochd_position){EPOCHD_UNSET, EPOCHD_UNSET})

void schedule_init(struct schedule *schedule)
{
    *schedule = (struct schedule){.last_checked = NO_POSITION,
                                  .last_saved = NO_POSITION,
                                  .last_save_end_ns = clock_steady_ns()};
}

void schedule_reset_position(struct schedule *schedule)
{
    schedule->last_checked = NO_POSITION;
    schedule->count = (struct step_count){0};
}

void schedule_record_stall(struct schedule *schedule, int64_t began_ns)
{
    schedule->last_save_end_ns = clock_steady_ns();
    schedule->stall_ns = schedule->last_save_end_ns - began_ns;
}

static bool passes_multiple(struct schedule *schedule, epochd_position position, uint64_t interval)
{
    uint64_t before = step_count_advance(&schedule->count, position);
    return interval && schedule->count.steps / interval > before / interval;
}

static bool has_rules(const pb_Policy *policy)
{
    return policy->every_epochs || policy->every_steps || policy->every_ms || policy->overhead != 0;
}

/* For a program that asks after each step, and never after an epoch. */
static bool has_left_an_epoch_unsaved(const struct schedule *schedule, const pb_Policy *policy,
                                      int64_t epoch)
{
    epochd_position last = schedule->last_checked;
    if (last.step == EPOCHD_UNSET || epoch <= last.epoch)
        return false;
    if (!has_rules(policy))
        return schedule->last_saved.epoch < last.epoch;
    return policy->every_epochs > 0 &&
           epoch / policy->every_epochs > last.epoch / policy->every_epochs &&
           !position_equal(schedule->last_saved, (epochd_position){epoch - 1, EPOCHD_UNSET});
}

bool schedule_advance(struct schedule *schedule, const pb_Policy *policy, epochd_position position)
{
    bool is_late = has_left_an_epoch_unsaved(schedule, policy, position.epoch);
    schedule->last_checked = position;
    if (position.step != EPOCHD_UNSET)
        return passes_multiple(schedule, position, (uint64_t)policy->every_steps) || is_late;
    return policy->every_epochs > 0 ? (position.epoch + 1) % policy->every_epochs == 0
                                    : !has_rules(policy);
}

bool schedule_timer_is_due(const struct schedule *schedule, const pb_Policy *policy,
                           bool disk_is_idle)
{
    if (!policy->every_ms && policy->overhead == 0)
        return false;
    int64_t since_save_ns = clock_steady_ns() - schedule->last_save_end_ns;
    if (policy->every_ms && since_save_ns / 1000000 >= policy->every_ms)
        return true;
    /* The first save is due at once, since its stall sets the interval. */
    return policy->overhead > 0 && disk_is_idle &&
           (double)(since_save_ns + schedule->stall_ns) * policy->overhead >=
               (double)schedule->stall_ns;
}
