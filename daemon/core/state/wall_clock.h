/* Ages for deciding on a deletion. A jump of the wall clock makes nothing older. */
#pragma once

#include "daemon/model/event.h"

enum {
    WALL_CLOCK_JUMPS = 8
};

struct wall_clock {
    struct moment started, now;
    int64_t settling_ms; /* after the start, in which the clock is not believed */
    /* The last reading before each jump forward, oldest first. */
    struct moment jumps[WALL_CLOCK_JUMPS];
    size_t jump_count;
};

/* `lifetime_ms` is how soon the daemon may stop by itself, or 0. */
void wall_clock_start(struct wall_clock *clock, struct moment now, int64_t lifetime_ms);
void wall_clock_advance(struct wall_clock *clock, struct moment now);
/* Whether that long has surely passed since a Unix time. */
bool wall_clock_has_passed(const struct wall_clock *clock, int64_t since_ms, int64_t period_ms);
