#include "client/cli/commands/drain.h"

#include <stdio.h>

#include "client/cli/json/field.h"
#include "client/cli/terminal/prompt.h"

static json_t *run(struct invocation *invocation, struct error *error)
{
    static const char *const outcomes[] = {[pb_NodeMode_ACTIVE] = "active",
                                           [pb_NodeMode_DRAINING] = "drained",
                                           [pb_NodeMode_GONE] = "forgotten"};
    if (invocation->node_mode == pb_NodeMode_GONE &&
        !prompt_confirm(invocation->yes, error, "Treat all data on node %s as lost?",
                        invocation->subject))
        return NULL;
    pb_Drain *request = &channel_request(invocation->channel, pb_Request_drain_tag)->drain;
    SET_TEXT(request->node, invocation->subject);
    request->mode = invocation->node_mode;
    if (!channel_call(invocation->channel, pb_Reply_done_tag, error))
        return NULL;
    return json_pack("{s:s, s:s}", "node", invocation->subject, "state",
                     outcomes[invocation->node_mode]);
}

static void print(const json_t *change)
{
    printf("Node %s is %s.\n", text_of(change, "node"), text_of(change, "state"));
}

const struct command drain_command = {
    .name = "drain",
    .usage = "NODE",
    .summary = "move a node's copies to others",
    .details = "It waits until they have moved. The node takes no more until --undo.",
    .options = {OPTION_UNDO, OPTION_FORGET, OPTION_YES},
    .subject = SUBJECT_NODE,
    .min_arguments = 1,
    .max_arguments = 1,
    .run = run,
    .print = print,
    .activity = "Draining",
};
