#include "client/cli/commands/ping.h"

#include <stdio.h>

#include "client/cli/json/field.h"
#include "client/cli/results/node_json.h"

/* main() has already connected, and the welcome is the answer. */
static json_t *run(struct invocation *invocation, struct error *error)
{
    (void)error;
    return node_json_from_welcome(&invocation->channel->welcome);
}

static void print(const json_t *daemon)
{
    printf("epochd %s is up on node %s\n", text_of(daemon, "version"), text_of(daemon, "node"));
}

const struct command ping_command = {
    .name = "ping",
    .usage = "",
    .summary = "check that the daemon answers",
    .details = "Exit status 3 means that it does not. This starts none.",
    .reach = REACH_RUNNING,
    .run = run,
    .print = print,
};
