#include "daemon/core/state/wall_clock.h"

#include <string.h>

#include "daemon/model/event.h"

enum {
    /* Well above what the two clocks differ by when they are read at different moments. */
    LEAST_JUMP_MS = 10 * 1000,
    /* A clock that is wrong at boot shows no jump until it is set. */
    SETTLING_MS = 60 * 60 * 1000,
};

static int64_t offset_ms(struct moment moment)
{
    return moment.unix_ms - moment.steady_ms;
}

void wall_clock_start(struct wall_clock *clock, struct moment now, int64_t lifetime_ms)
{
    bool is_brief = lifetime_ms && lifetime_ms / 2 < SETTLING_MS;
    *clock = (struct wall_clock){
        .started = now, .now = now, .settling_ms = is_brief ? lifetime_ms / 2 : SETTLING_MS};
}

/* The result covers the times that either did, and makes none of them older. */
static struct moment merge(struct moment a, struct moment b)
{
    int64_t unix_ms = a.unix_ms > b.unix_ms ? a.unix_ms : b.unix_ms;
    int64_t offset = offset_ms(a) < offset_ms(b) ? offset_ms(a) : offset_ms(b);
    return (struct moment){.steady_ms = unix_ms - offset, .unix_ms = unix_ms};
}

void wall_clock_advance(struct wall_clock *clock, struct moment now)
{
    if (offset_ms(now) - offset_ms(clock->now) >= LEAST_JUMP_MS) {
        if (clock->jump_count == WALL_CLOCK_JUMPS) {
            clock->jumps[1] = merge(clock->jumps[0], clock->jumps[1]);
            memmove(clock->jumps, clock->jumps + 1, --clock->jump_count * sizeof *clock->jumps);
        }
        clock->jumps[clock->jump_count++] = clock->now;
    }
    clock->now = now;
}

/* What was stamped before a jump is timed by the clock as it ran then. */
bool wall_clock_has_passed(const struct wall_clock *clock, int64_t since_ms, int64_t period_ms)
{
    int64_t now_ms = clock->now.unix_ms;
    for (size_t i = 0; i < clock->jump_count; i++) {
        int64_t unjumped_ms = clock->now.steady_ms + offset_ms(clock->jumps[i]);
        if (since_ms <= clock->jumps[i].unix_ms && unjumped_ms < now_ms)
            now_ms = unjumped_ms;
    }
    int64_t uptime_ms = clock->now.steady_ms - clock->started.steady_ms;
    return since_ms <= now_ms - period_ms &&
           (uptime_ms >= period_ms || uptime_ms >= clock->settling_ms);
}
