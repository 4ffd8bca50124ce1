/* epochctl's commands. Each gathers its report as JSON, and can then show that to a person. */
#pragma once

#include <jansson.h>

#include "client/lib/channel.h"

enum exit_code {
    EXIT_OK = 0,
    EXIT_REFUSED = 1,
    EXIT_USAGE = 2,
    EXIT_NO_DAEMON = 3,
    EXIT_DAMAGE = 4,
    EXIT_TIMEOUT = 5,
    EXIT_JOB_ENDED = 6,
};

struct invocation {
    const struct command *command;
    struct channel_options connection;
    struct channel *channel;
    pb_Selection selection;
    const char *subject; /* the first argument */
    const char *path;    /* the last, or that of --dir */
    int64_t wait_ms;     /* that of --timeout, or 0 */
    pb_Duty duty;
    bool json, yes, best, tensorflow;
    int64_t epoch, step; /* EPOCHD_UNSET unless they are given */
    const char *prefix, *state_file;

    json_t *rows;           /* of the request in progress */
    enum exit_code failure; /* if the command fails */
};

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
    void (*show)(const json_t *report);
    enum exit_code (*judge)(const json_t *report); /* or NULL */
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

/* The rest are in invocation.c. */
void commands_warn(const char *text);
/* For channel_options.on_message, with the invocation as the owner. */
void commands_collect(void *owner, const pb_Reply *message);
/* Makes a request that takes a Selection or nothing, and gives its rows. */
json_t *commands_ask(struct invocation *invocation, pb_size_t tag, struct error *error);
/* Only on a terminal, and without --yes. Otherwise commands_confirm() just agrees. */
bool commands_would_ask(const struct invocation *invocation);
PRINTF_LIKE(3)
bool commands_confirm(const struct invocation *invocation, struct error *error,
                      const char *question, ...);
const char *commands_series(const struct invocation *invocation);
