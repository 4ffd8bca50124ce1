/* Noticing signals, for the jobs that have asked. */
#pragma once

#include <stdint.h>
#include <sys/types.h>

#include "common/error.h"

struct signals {
    uint64_t set;     /* bit N - 1 for signal N */
    unsigned earlier; /* arrivals before they were added to the set */
};

/* Adds it to the set, and installs our handler. */
bool signals_catch(struct signals *signals, int number, struct error *error);
/* Puts back the handler of each that no other set has. */
void signals_release(const struct signals *signals);
bool signals_have_arrived(const struct signals *signals);
/* Whether the program has neither a handler of its own for it, nor ignores it. */
bool signals_is_unclaimed(int number);
/* In a worker's child: as if it had been forked after signals_catch(). */
bool signals_leave_to(pid_t worker, int number, struct error *error);
