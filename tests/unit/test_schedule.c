#include "client/lib/job/schedule.h"
#include "common/clock.h"
#include "common/scope.h"
#include "tests/unit/unit.h"

#define SECOND_NS INT64_C(1000000000)

/* Positions are EPOCH or EPOCH.STEP, and those at which to save have a star. */
static const struct {
    pb_Policy policy;
    const char *run;
} runs[] = {
    {{0}, "0.0 0.1 0* 1.0 1*"},
    {{.every_epochs = 2}, "0 1.5 1* 2 3*"},
    {{0}, "0.0 0.1 1.0* 1.1"},
    {{.every_epochs = 2}, "0.0 1.0 2.0* 2.1 3.0"},
    {{.every_ms = 1000}, "0 1"},
    {{.every_steps = 3}, "0.0 0.1 0.2* 0.3 0 1.0 1.1* 1.2"},
    {{.every_steps = 3}, "0.0 0.1 1.2* 1.3 2.4 2.5*"},
    {{.every_steps = 3}, "0.0 0.1 1.0* 1.1 2.0 2.1*"},
    {{.every_steps = 10}, "0.3 0.7 0.11* 0.15 0.19*"},
    {{.every_steps = 10}, "0.20 0.28 0.29*"},
    {{.every_steps = 1, .every_epochs = 1}, "0.0* 0.1* 0*"},
};

TEST_EACH(positions_alone_say_when_to_save, COUNT_OF(runs))
{
    struct schedule schedule;
    schedule_init(&schedule);
    for (char *at = (char *)runs[_i].run; *at; at += *at == '*') {
        epochd_position position = {strtol(at, &at, 10), EPOCHD_UNSET};
        if (*at == '.')
            position.step = strtol(at + 1, &at, 10);
        ck_assert_msg(schedule_advance(&schedule, &runs[_i].policy, position) == (*at == '*'),
                      "before \"%s\"", at);
    }
}

TEST(the_stall_and_the_overhead_set_the_interval)
{
    struct schedule schedule;
    pb_Policy policy = {.overhead = 0.01};
    schedule_init(&schedule);
    ck_assert(schedule_timer_is_due(&schedule, &policy, true));

    schedule_record_stall(&schedule, clock_steady_ns() - 1000 * SECOND_NS);
    schedule.last_save_end_ns -= 90000 * SECOND_NS;
    ck_assert(!schedule_timer_is_due(&schedule, &policy, true));
    ck_assert(schedule_timer_is_due(&schedule, &(pb_Policy){.overhead = 0.01, .every_ms = 80000000},
                                    false));
    schedule.last_save_end_ns -= 20000 * SECOND_NS;
    ck_assert(schedule_timer_is_due(&schedule, &policy, true));
    ck_assert(!schedule_timer_is_due(&schedule, &policy, false));
}
