#include "client/cli/commands/rebuild.h"

#include "client/cli/invocation/requests.h"
#include "client/cli/json/rows.h"
#include "client/cli/terminal/prompt.h"
#include "client/cli/views/job_table.h"

static json_t *run(struct invocation *invocation, struct error *error)
{
    if (invocation->new_archive
            ? !prompt_confirm(
                  invocation->yes, error,
                  "Rebuild the catalog, and treat data that is only in the old archive as lost?")
            : !prompt_confirm(invocation->yes, error,
                              "Rebuild the catalog? That ends the running launch of each job "
                              "that it rewrites."))
        return NULL;
    json_t *jobs = requests_rows(invocation,
                                 invocation->new_archive ? pb_Request_rebuild_with_new_archive_tag
                                                         : pb_Request_rebuild_tag,
                                 error);
    rows_sort(jobs, rows_compare_names);
    return jobs;
}

const struct command rebuild_command = {
    .name = "rebuild",
    .usage = "",
    .summary = "remake the catalog from the nodes and the archive",
    .details = "All nodes must be up, or forgotten. It ends the running launch of each job that it "
               "rewrites, and brings back nothing that was deleted.",
    .options = {OPTION_NEW_ARCHIVE, OPTION_YES},
    .run = run,
    .print = job_table_print,
    .activity = "Rebuilding",
};
