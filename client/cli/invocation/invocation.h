/* One run of epochctl: what the user asked for, and the connection to the daemon. */
#pragma once

#include <jansson.h>

#include "client/lib/connection/channel.h"

/* Public: docs/epochctl.md lists them. */
enum exit_code {
    EXIT_OK = 0,
    EXIT_REFUSED = 1,
    EXIT_USAGE = 2,
    EXIT_NO_DAEMON = 3,
    EXIT_DAMAGE = 4,
    EXIT_TIMEOUT = 5,
    EXIT_JOB_ENDED = 6,
    /* Of `run`, which otherwise gives its command's. */
    EXIT_NOT_ARCHIVED = 74,
    EXIT_STOPPED = 75,
    EXIT_STOPPED_BY_OPERATOR = 76,
};

/* Text that is not given is NULL, and a number 0. */
struct run_options {
    char **command;
    const char *archive, *state_dir, *config, *head;
    uint32_t restarts, nodes, node_rank;
    bool has_node_rank;
    uint64_t stall_after_ms, grace_ms;
};

/* Its texts point into the command line. */
struct invocation {
    pb_Selection selection; /* JOB, ID, --user, --series and --all */
    const char *subject;    /* the first argument */
    char **names;           /* all arguments, where they may be several jobs or patterns */
    int name_count;
    const char *states, *safeties; /* the lists of --state and --safety, or NULL */
    const char *path;              /* the last, or that of --dir */
    int64_t wait_ms;               /* that of --timeout, or 0 */
    int64_t since_ms;              /* the Unix time of --since, or 0 */
    pb_NodeMode node_mode;         /* for drain, by --undo and --forget */
    bool json, yes, best, tensorflow, as_one, new_archive, whole_cluster;
    int64_t epoch, step, stage; /* EPOCHD_UNSET unless they are given */
    const char *prefix, *state_file;
    enum key_change {
        KEY_UNCHANGED,
        KEY_ADD,
        KEY_SWITCH,
        KEY_RETIRE,
        KEY_REVOKE,
    } key_change;
    struct run_options run;
    uint32_t port; /* for web; 0 is any */

    struct channel_options connection;
    struct channel *channel;     /* NULL if the command needs no daemon */
    json_t *rows;                /* collects those of the request in progress */
    enum exit_code failure_code; /* the exit status if the command fails */
};

/* That of --series, or else the backups'. */
const char *invocation_series(const struct invocation *invocation);
/* Selects checkpoints that are damaged or rejected too, from now on. */
void invocation_include_unusable(struct invocation *invocation);
/* After a failed request. If it was the job that took too long, the exit status will say so. */
void invocation_note_job_timeout(struct invocation *invocation, const struct error *error);
