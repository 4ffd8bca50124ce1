#include "client/lib/job/step_count.h"

void step_count_resume(struct step_count *count, const pb_Position *saved, uint64_t steps)
{
    /* After an epoch's end, either way of counting goes on rightly from this step. */
    int64_t step = saved->has_step ? saved->step : (int64_t)(steps % INT64_MAX) - 1;
    *count = (struct step_count){steps, {saved->epoch, step}, true};
}

/* Epochs are taken to be of one length. */
static uint64_t steps_before_epoch(const struct step_count *count, int64_t epoch)
{
    uint64_t in_last = (uint64_t)count->last.step + 1;
    uint64_t before_last = count->steps > in_last ? count->steps - in_last : 0;
    return epoch == count->last.epoch ? before_last
                                      : before_last / (uint64_t)count->last.epoch * (uint64_t)epoch;
}

uint64_t step_count_advance(struct step_count *count, epochd_position position)
{
    if (position.step == EPOCHD_UNSET || (count->steps && position_equal(position, count->last)))
        return count->steps;
    uint64_t step = (uint64_t)position.step;
    bool is_behind = position.epoch < count->last.epoch ||
                     (position.epoch == count->last.epoch && position.step < count->last.step);
    uint64_t before = count->steps;
    if (!count->steps || (count->is_resumed && is_behind)) {
        before = step + (count->steps ? steps_before_epoch(count, position.epoch) : 0);
        count->steps = before + 1;
    } else if (position.step <= count->last.step) {
        count->steps += step + 1;
    } else {
        count->steps += step - (uint64_t)count->last.step;
    }
    count->last = position;
    count->is_resumed = false;
    return before;
}
