#include "client/cli/commands/delete_backup.h"

#include "client/cli/commands/rm.h"

static json_t *run(struct invocation *invocation, struct error *error)
{
    invocation->selection.has_series = true;
    SET_TEXT(invocation->selection.series, BACKUP_SERIES);
    return rm_delete_selected(invocation, pb_Request_purge_tag, error);
}

const struct command delete_backup_command = {
    .name = "delete-backup",
    .usage = "JOB",
    .summary = "delete a stopped job's backup, so that it starts over",
    .details = "Its other series stay, and so do pinned backups. This cannot be undone.",
    .options = {OPTION_USER, OPTION_YES},
    .subject = SUBJECT_JOB,
    .min_arguments = 1,
    .max_arguments = 1,
    .run = run,
    .print = rm_print,
    .activity = "Deleting",
};
