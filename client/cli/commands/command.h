/*
 * Each command has a file here under its own name, which defines one of these. To add a command,
 * write that file and list it in command_table.c. Help and completion then know it.
 */
#pragma once

#include "client/cli/invocation/options.h"

enum {
    COMMAND_MAX_OPTIONS = 10
};

/* What a command's arguments name. */
enum subject {
    SUBJECT_NONE,
    SUBJECT_JOB,  /* and perhaps a checkpoint's id */
    SUBJECT_JOBS, /* the same, or several jobs and patterns */
    SUBJECT_PATTERNS,
    SUBJECT_JOB_AND_PATH,
    SUBJECT_NODE,
    SUBJECT_FILE,    /* such a command needs no daemon */
    SUBJECT_COMMAND, /* a program and its arguments, after "--" */
};

struct command {
    const char *name;
    const char *usage, *summary, *details;       /* for --help */
    enum option_id options[COMMAND_MAX_OPTIONS]; /* besides those that every command takes */
    enum subject subject;
    int min_arguments, max_arguments;

    /* Does the work. Gives the result, which --json prints, as a new reference; or else NULL. */
    json_t *(*run)(struct invocation *invocation, struct error *error);
    /* Prints that result for a person. */
    void (*print)(const json_t *result);

    /* The rest are optional. */
    const char *activity; /* for the progress line */
    const char *verb;     /* for the question about several jobs */
    bool deletes, needs_running_job;
    enum transport_reach reach;
    bool may_create_job;            /* so an unknown name is not a typing error */
    const struct command *with_dir; /* takes this one's place if --dir is given */
    /* Refuses options that do not go together. */
    bool (*check_options)(const struct invocation *invocation, struct error *error);
    /* For a result that is not always a success. */
    enum exit_code (*exit_code)(const json_t *result);
    /* Takes the place of the connection, `run` and `print`. Gives the exit status. */
    int (*supervise)(const struct invocation *invocation);
    /* Takes the place of `run` and `print` on a terminal. */
    bool (*run_interactive)(struct invocation *invocation, struct error *error);
};

/* With a NULL command, whether every command does. */
bool command_takes_option(const struct command *command, enum option_id option);
