#include "client/cli/commands/unpin.h"

#include "client/cli/commands/pin.h"

static json_t *run(struct invocation *invocation, struct error *error)
{
    return pin_set(invocation, false, error);
}

const struct command unpin_command = {
    .name = "unpin",
    .usage = "JOB ID",
    .summary = "leave a checkpoint to the policy again",
    .details = "The next commit in its series may then prune it.",
    .options = {OPTION_USER, OPTION_SERIES},
    .subject = SUBJECT_JOB,
    .min_arguments = 2,
    .max_arguments = 2,
    .run = run,
    .print = pin_print,
};
