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
};

struct invocation {
    struct channel *channel;
    pb_Selection selection;
    const char *subject; /* the first argument */
    const char *key_file;
    pb_Duty duty;
    bool yes;
    json_t *rows; /* of the request in progress */
};

struct command {
    const char *name, *arguments, *help;
    enum {
        ABOUT_NOTHING,
        ABOUT_JOB,
        ABOUT_NODE,
        ABOUT_FILE, /* and needs no daemon */
    } about;
    int fewest_arguments, most_arguments;
    json_t *(*gather)(struct invocation *invocation, struct error *error);
    void (*show)(const json_t *report);
    enum exit_code (*judge)(const json_t *report); /* or NULL */
};

/* Ends with a NULL name. */
extern const struct command commands[];

/* For channel_options.on_message, with the invocation as the owner. */
void commands_collect(void *owner, const pb_Reply *message);
