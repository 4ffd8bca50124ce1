/* epochctl's commands. Each gathers its report as JSON, and can then show that to a person. */
#pragma once

#include "client/cli/invocation/invocation.h"

typedef json_t *gatherer(struct invocation *invocation, struct error *error);

struct command {
    const char *name, *arguments;
    const char *summary, *details; /* for --help */
    const char *options; /* the letters of those that it takes, besides the ones that all do */
    enum {
        ABOUT_NOTHING,
        ABOUT_JOB,
        ABOUT_JOB_AND_PATH,
        ABOUT_NODE,
        ABOUT_FILE, /* and needs no daemon */
    } about;
    int fewest_arguments, most_arguments;
    const char *activity; /* for the progress line, or NULL */
    gatherer *gather;
    void (*show)(const json_t *result);
    enum exit_code (*judge)(const json_t *result); /* or NULL */
    /* If there is one, it runs instead on a terminal. */
    bool (*watch)(struct invocation *invocation, struct error *error);
};

/* Ends with a NULL name. */
extern const struct command commands[];
/* What ls becomes with --dir. */
extern const struct command list_directory_command;
/* NULL if there is none of that name. */
const struct command *commands_find(const char *name);

/* In inspect.c. The last two give the node without its users, and jobs with ranks and events. */
gatherer command_ping, command_status, command_jobs, command_top, command_ls, command_ls_directory,
    command_show, command_verify, command_nodes, inspect_node, inspect_jobs;
enum exit_code inspect_judge_verdicts(const json_t *rows);
/* In manage.c, export.c and import.c. */
gatherer command_wait, command_backup, command_stop, command_rollback, command_pin, command_unpin,
    command_delete_backup, command_rm, command_export, command_import;
/* In administer.c. */
gatherer command_drain, command_rebuild, command_keygen;
