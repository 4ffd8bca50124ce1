#include "daemon/core/state/wall_clock.h"
#include "tests/unit/unit.h"

#define HOUR_MS (INT64_C(60) * 60 * 1000)
#define DAY_MS (24 * HOUR_MS)
#define START_MS (20000 * DAY_MS)

static struct wall_clock started_clock(void)
{
    struct wall_clock clock;
    wall_clock_start(&clock, (struct moment){.unix_ms = START_MS}, 0);
    return clock;
}

static void pass(struct wall_clock *clock, int64_t elapsed_ms, int64_t jump_ms)
{
    wall_clock_advance(clock, (struct moment){clock->now.steady_ms + elapsed_ms,
                                              clock->now.unix_ms + elapsed_ms + jump_ms});
}

TEST(the_time_before_the_start_counts_once_the_clock_has_had_time_to_be_set)
{
    struct wall_clock clock = started_clock();
    ck_assert(!wall_clock_has_passed(&clock, START_MS - 400 * DAY_MS, 30 * DAY_MS));
    pass(&clock, HOUR_MS, 0);
    ck_assert(wall_clock_has_passed(&clock, START_MS - 30 * DAY_MS, 30 * DAY_MS));
    ck_assert(!wall_clock_has_passed(&clock, START_MS - 29 * DAY_MS, 30 * DAY_MS));
}

TEST(a_jump_makes_nothing_older_and_time_still_passes)
{
    struct wall_clock clock = started_clock();
    pass(&clock, DAY_MS, 0);
    int64_t before_ms = clock.now.unix_ms;
    pass(&clock, 1, 400 * DAY_MS);
    int64_t after_ms = clock.now.unix_ms;
    pass(&clock, 29 * DAY_MS, 0);
    ck_assert(!wall_clock_has_passed(&clock, before_ms, 30 * DAY_MS));
    pass(&clock, DAY_MS, 0);
    ck_assert(wall_clock_has_passed(&clock, before_ms, 30 * DAY_MS));
    ck_assert(wall_clock_has_passed(&clock, after_ms, 30 * DAY_MS));
}

TEST(what_is_stamped_while_the_clock_is_behind_does_not_age_when_it_is_set)
{
    struct wall_clock clock = started_clock();
    pass(&clock, DAY_MS, -400 * DAY_MS);
    int64_t stamp_ms = clock.now.unix_ms;
    pass(&clock, 4000, 400 * DAY_MS);
    ck_assert(!wall_clock_has_passed(&clock, stamp_ms, DAY_MS));
    ck_assert(wall_clock_has_passed(&clock, START_MS, DAY_MS));
}

TEST(a_machine_that_sleeps_each_night_counts_its_waking_hours)
{
    struct wall_clock clock = started_clock();
    int64_t mornings_ms[3 * WALL_CLOCK_JUMPS];
    for (int day = 0; day < 3 * WALL_CLOCK_JUMPS; day++) {
        mornings_ms[day] = clock.now.unix_ms;
        pass(&clock, 8 * HOUR_MS, 0);
        pass(&clock, 0, 16 * HOUR_MS);
        for (int ago = 0; ago <= day; ago++) {
            int64_t awake_ms = (ago + 1) * 8 * HOUR_MS;
            ck_assert(!wall_clock_has_passed(&clock, mornings_ms[day - ago], awake_ms + 1));
            ck_assert(ago >= WALL_CLOCK_JUMPS - 1 ||
                      wall_clock_has_passed(&clock, mornings_ms[day - ago], awake_ms));
        }
    }
}
