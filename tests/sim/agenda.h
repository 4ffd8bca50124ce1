/* Simulated time. Things happen one after another, and those of one moment in the order given. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

typedef void happening(void *subject);

int64_t now_ms(void);

static inline int64_t later_of(int64_t a_ms, int64_t b_ms)
{
    return a_ms > b_ms ? a_ms : b_ms;
}

/*
 * Nothing can be called off: what is no longer wanted finds that out when it runs. What happens to
 * a suspended process waits until `*awake_ms`, which may be NULL and must never be lowered.
 */
void agenda_add(int64_t at_ms, const int64_t *awake_ms, happening *run, void *subject);

void agenda_run_until(int64_t until_ms);
/* Returns false if the condition, which is tried every now and then, has not come true in time. */
bool agenda_await(bool (*condition)(void), int64_t within_ms);
