#include "client/cli/commands/run.h"

#include <limits.h>

#include "client/cli/run/run.h"

static bool check_options(const struct invocation *invocation, struct error *error)
{
    const struct run_options *options = &invocation->run;
    if (invocation->json)
        return fail(error, ERROR_INVALID, "run takes no --json; its output is the command's");
    if (invocation->connection.address && options->state_dir)
        return fail(error, ERROR_INVALID, "give one of --address and --state-dir");
    if (options->nodes > 1 && (!options->has_node_rank || !options->head))
        return fail(error, ERROR_INVALID, "--nodes needs --node-rank and --head");
    if (options->has_node_rank && options->node_rank >= options->nodes)
        return fail(error, ERROR_INVALID, "--node-rank counts from 0, and must be below --nodes");
    return true;
}

const struct command run_command = {
    .name = "run",
    .usage = "-- COMMAND...",
    .summary = "launch a job, with a daemon and restarts",
    .details =
        "Run it once on each node. It uses the node's service, or else starts a private daemon "
        "that takes over --archive. SIGTERM and SIGUSR1 have the job save and stop. It waits 600 s "
        "to start, and 3600 s for the archive, unless --timeout is given. Exit status: 0 finished, "
        "75 stopped, 76 stopped by `epochctl stop`, 74 not archived, or else the command's.",
    .options = {OPTION_ARCHIVE, OPTION_STATE_DIR, OPTION_CONFIG, OPTION_RESTARTS,
                OPTION_STALL_AFTER, OPTION_GRACE, OPTION_NODES, OPTION_NODE_RANK, OPTION_HEAD},
    .subject = SUBJECT_COMMAND,
    .min_arguments = 1,
    .max_arguments = INT_MAX,
    .check_options = check_options,
    .supervise = run_supervise,
};
