/* One run of epochctl: what was asked, and the ways to ask the daemon and the user in turn. */
#pragma once

#include <jansson.h>

#include "client/lib/connection/channel.h"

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
    pb_NodeMode mode;
    bool json, yes, best, tensorflow, as_one, new_archive;
    int64_t epoch, step, stage; /* EPOCHD_UNSET unless they are given */
    const char *prefix, *state_file;

    json_t *rows;           /* of the request in progress */
    enum exit_code failure; /* if the command fails */
};

void invocation_warn(const char *text);
/* For channel_options.on_message, with the invocation as the owner. */
void invocation_collect(void *owner, const pb_Reply *message);
/* Makes a request that takes a Selection or nothing, and gives its rows. */
json_t *invocation_ask(struct invocation *invocation, pb_size_t tag, struct error *error);
/* Only on a terminal, and without --yes. Otherwise invocation_confirm() just agrees. */
bool invocation_would_ask(const struct invocation *invocation);
PRINTF_LIKE(3)
bool invocation_confirm(const struct invocation *invocation, struct error *error,
                        const char *question, ...);
const char *invocation_series(const struct invocation *invocation);
