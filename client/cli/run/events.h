/* The state of `epochctl run`, and the one place where it waits. */
#pragma once

#include "client/cli/run/private_daemon.h"
#include "client/cli/run/workers.h"

struct run {
    struct plan plan;
    struct terms terms;
    struct group group;
    struct workers workers;

    struct private_daemon daemon;
    bool daemon_was_ready;
    unsigned daemon_crashes;

    pid_t command;      /* 0 while it is not running */
    int command_status; /* as wait() gives it */

    int signals;
    unsigned interrupts;
    struct pollfd *watched; /* room for the group and two more */
};

/*
 * Waits for at most a tenth of a second. Turns signals into news, hears the group and the workers,
 * reaps children, and starts the private daemon again if it has crashed.
 */
void events_wait(struct run *run);
/* The same without waiting. */
void events_handle(struct run *run);
/* Until all of the group have called this. Gives the flags that all of them then have. */
unsigned events_agree(struct run *run);

static inline bool events_have_heard(const struct run *run, unsigned flags)
{
    return (run->group.news.flags & flags) != 0;
}

/* Tells all that there can be no launch, or no further one. */
void events_break(struct run *run, const struct error *error);
