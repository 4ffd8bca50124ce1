#include "client/cli/commands/pin.h"

#include <stdio.h>

#include "client/cli/invocation/requests.h"
#include "client/cli/json/field.h"
#include "client/cli/views/format.h"

json_t *pin_set(struct invocation *invocation, bool pinned, struct error *error)
{
    json_auto_t *checkpoint = requests_checkpoint(invocation, error);
    if (!checkpoint ||
        !requests_change(invocation, pinned ? pb_Request_pin_tag : pb_Request_unpin_tag, error))
        return NULL;
    field_set_flag(checkpoint, "pinned", pinned);
    return json_incref(checkpoint);
}

static json_t *run(struct invocation *invocation, struct error *error)
{
    return pin_set(invocation, true, error);
}

void pin_print(const json_t *checkpoint)
{
    printf("%s %s.\n", is_true(checkpoint, "pinned") ? "Pinned" : "Unpinned",
           format_checkpoint(checkpoint).text);
}

const struct command pin_command = {
    .name = "pin",
    .usage = "JOB ID",
    .summary = "keep a checkpoint, whatever the policy",
    .details = "When the backup is deleted, a pinned one moves to the series \"pinned\".",
    .options = {OPTION_USER, OPTION_SERIES},
    .subject = SUBJECT_JOB,
    .min_arguments = 2,
    .max_arguments = 2,
    .run = run,
    .print = pin_print,
};
