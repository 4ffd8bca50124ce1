/* Has epochd do one thing on an archive or a store: daemon/for_run.c has the actions. */
#pragma once

#include "common/error.h"

enum {
    HELPER_OUTPUT_BYTES = 4096
};

/* Text that is not needed is NULL. */
struct helper_call {
    const char *action, *note, *input;
    const char *archive, *state_dir, *config;
    bool outlasts_signals;
    char output[HELPER_OUTPUT_BYTES];
};

/* Blocks. Fails with Interrupted if a signal is pending. */
bool helper_call(struct helper_call *call, struct error *error);

enum {
    DAEMON_MOST_ARGUMENTS = 32
};

/* A command line for epochd. It points to the texts that it is given. */
struct daemon_arguments {
    const char *words[DAEMON_MOST_ARGUMENTS];
    size_t count;
};

/* Does nothing for a value that is NULL or empty. */
void daemon_arguments_add(struct daemon_arguments *arguments, const char *flag, const char *value);
