#include "client/cli/commands/jobs.h"

#include "client/cli/invocation/requests.h"
#include "client/cli/views/job_table.h"

const struct command jobs_command = {
    .name = "jobs",
    .usage = "",
    .summary = "list jobs, and how safe each is",
    .details =
        "SAFETY is how safe a job's newest checkpoint is, which `epochctl show` explains. RANKS "
        "are those connected, of all. COPIES are those on nodes that are up, of those wanted. NOTE "
        "has stalled and missing ranks, and whom the others wait for.",
    .options = {OPTION_USER},
    .run = requests_jobs,
    .print = job_table_print,
};
