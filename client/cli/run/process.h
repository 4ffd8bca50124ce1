/* Signals to this process, and the processes that it starts. */
#pragma once

#include <sys/types.h>

#include "common/error.h"

/* As a shell has them. */
enum {
    EXIT_NOT_EXECUTABLE = 126,
    EXIT_NOT_FOUND = 127,
    EXIT_BY_SIGNAL = 128, /* plus its number */
};

/*
 * Call first. Blocks the signals that `run` acts on, and gives a signalfd for them and SIGCHLD, or
 * -1. From here on, the children's orphans become our children.
 */
int process_take_over(struct error *error);
/* Whether one of those signals has come and is still unread. */
bool process_is_signalled(void);

/* These return -1 with errno set. A program that cannot be run says so, and exits. */

/* It ignores the warning signals, and gets SIGTERM if we die. */
pid_t process_start_command(char **arguments);
/* In a session of its own, and ignoring all those signals. An `output` of -1 leaves ours. */
pid_t process_start_shielded(const char **arguments, int input, int output);

/* To all our descendants but daemons. Returns how many there are; signal 0 only counts. */
size_t process_signal_descendants(int number);
