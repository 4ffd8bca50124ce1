#include "client/cli/commands/stop.h"

#include <limits.h>

#include "client/cli/commands/backup.h"

static json_t *run(struct invocation *invocation, struct error *error)
{
    return backup_request_save(invocation, true, error);
}

const struct command stop_command = {
    .name = "stop",
    .usage = "JOB...",
    .summary = "have running jobs save, and stop",
    .details = "The job saves at its next should_save, and ends. This waits for both, for 600 s or "
               "--timeout; exit status 5 means that the time ran out.",
    .options = {OPTION_USER, OPTION_SERIES, OPTION_YES},
    .subject = SUBJECT_JOBS,
    .min_arguments = 1,
    .max_arguments = INT_MAX,
    .run = run,
    .print = backup_print_save,
    .verb = "Stop",
    .needs_running_job = true,
    .activity = "Waiting for the job to save and stop",
};
