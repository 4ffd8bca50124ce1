#include "client/cli/command_table.h"

#include <string.h>

#include "client/cli/commands/top.h"
#include "client/cli/views/checkpoint_view.h"
#include "client/cli/views/job_cells.h"
#include "client/cli/views/node_view.h"

/* clang-format off */
const struct command commands[] = {
    {"ping", "", "check that the daemon answers",
     "Exit status 3 means that it does not.",
     .options = "", .gather = command_ping, .show = show_ping},

    {"status", "", "this node, and what fills its disk and memory",
     "It lists what each user and job has on this node, the largest first, beside the quotas. "
     "Users see only their own.",
     .options = "u", .gather = command_status, .show = status_show},

    {"jobs", "", "list jobs, and how safe each is",
     "SAFETY is the verdict on a job's newest checkpoint, which `epochctl show` explains. RANKS "
     "are those connected, of all. COPIES are those on nodes that are up, of those wanted. NOTE "
     "has stalled and missing ranks, and whom the others wait for.",
     .options = "u", .gather = command_jobs, .show = overview_jobs},

    {"top", "", "watch the node and its jobs, with a timeline of each",
     "Jobs that need attention come first. The arrows, Page Up, Page Down, Home and End scroll; + "
     "and - zoom the timeline, and 0 fits it again; q quits. Without a terminal, or with --json, "
     "it reports once.",
     .options = "u", .gather = command_top, .show = top_show, .watch = top_watch},

    {"ls", "JOB", "list a job's checkpoints, or with --dir a directory's",
     "The oldest comes first. With --dir it takes no JOB, and needs no daemon.",
     .options = "usadf", .about = ABOUT_JOB, 1, 1,
     .gather = command_ls, .show = show_checkpoints},

    {"show", "JOB [ID]", "all about a job, and its newest checkpoint or that one",
     "It says how safe the job is, where the copies are, which ranks are in trouble or awaited, "
     "why it last restarted, and what has happened to it lately.",
     .options = "usa", .about = ABOUT_JOB, 1, 2,
     .gather = command_show, .show = overview_job},

    {"verify", "JOB [ID]", "read every copy, and compare its checksums",
     "A node replaces a copy that fails, if another is sound. Exit status 4 means that damage was "
     "found.",
     .options = "us", .about = ABOUT_JOB, 1, 2, .activity = "Verifying",
     .gather = command_verify, .show = show_verdicts, .judge = inspect_judge_verdicts},

    {"wait", "JOB [ID]", "wait for a checkpoint, or for the next after that one",
     "It waits without end, unless --timeout is given. Exit status 5 means that the time ran out, "
     "and 6 that the job has finished.",
     .options = "us", .about = ABOUT_JOB, 1, 2, .activity = "Waiting for a checkpoint",
     .gather = command_wait, .show = show_checkpoint},

    {"backup", "JOB", "have a running job save now",
     "The job saves at its next should_save. This waits for the commit, for 600 s or --timeout; "
     "exit status 5 means that it did not come.",
     .options = "us", .about = ABOUT_JOB, 1, 1, .activity = "Waiting for the job to save",
     .gather = command_backup, .show = show_save},

    {"stop", "JOB", "have a running job save, and stop",
     "The job saves at its next should_save, and ends. This waits for both, for 600 s or "
     "--timeout; exit status 5 means that the time ran out.",
     .options = "us", .about = ABOUT_JOB, 1, 1, .activity = "Waiting for the job to save and stop",
     .gather = command_stop, .show = show_save},

    {"rollback", "JOB ID", "set aside all that is newer, and resume from there",
     "The job must be stopped. A rollback to a checkpoint that was set aside brings it back, so "
     "this can be undone until that is pruned.",
     .options = "usy", .about = ABOUT_JOB, 2, 2,
     .gather = command_rollback, .show = show_rollback},

    {"pin", "JOB ID", "keep a checkpoint, whatever the policy",
     "When the backup is deleted, a pinned one moves to the series \"pinned\".",
     .options = "us", .about = ABOUT_JOB, 2, 2, .gather = command_pin, .show = show_pin},

    {"unpin", "JOB ID", "leave a checkpoint to the policy again",
     "The next commit in its series may then prune it.",
     .options = "us", .about = ABOUT_JOB, 2, 2, .gather = command_unpin, .show = show_pin},

    {"delete-backup", "JOB", "delete a stopped job's backup, so that it starts over",
     "Its other series stay, and so do pinned backups. This cannot be undone.",
     .options = "uy", .about = ABOUT_JOB, 1, 1, .activity = "Deleting",
     .gather = command_delete_backup, .show = show_deletion},

    {"rm", "JOB [ID]", "delete a checkpoint, or a stopped job or its --series",
     "Every copy goes, also in the archive. It refuses pinned checkpoints. This cannot be undone.",
     .options = "usy", .about = ABOUT_JOB, 1, 2, .activity = "Deleting",
     .gather = command_rm, .show = show_deletion},

    {"export", "JOB [ID] PATH", "write a checkpoint out as plain files",
     "By default it is the newest backup. PATH must not exist yet, and may have fields, as in "
     "'out/ckpt-{epoch}'.",
     .options = "usbTpf", .about = ABOUT_JOB_AND_PATH, 2, 3, .activity = "Exporting",
     .gather = command_export, .show = show_export},

    {"import", "JOB PATH", "take in a checkpoint, or a directory's newest",
     "PATH is an export, another tool's checkpoint or a directory of them, or any file or "
     "directory with --epoch or --step. With --yes it also takes one that looks incomplete.",
     .options = "seSGofy", .about = ABOUT_JOB_AND_PATH, 2, 2, .activity = "Importing",
     .gather = command_import, .show = show_import},

    {"nodes", "", "list the nodes of the cluster",
     "It says which are up, and how many parts of checkpoints each holds.",
     .options = "", .gather = command_nodes, .show = show_nodes},

    {"drain", "NODE", "move a node's copies to others",
     "It waits until they have moved. The node takes no more until --undo.",
     .options = "UFy", .about = ABOUT_NODE, 1, 1, .activity = "Draining",
     .gather = command_drain, .show = show_mode},

    {"rebuild", "", "remake the catalog from the nodes and the archive",
     "All nodes must be up, or forgotten. It ends the running launch of each job that it "
     "rewrites, and revives nothing that was deleted.",
     .options = "Ny", .activity = "Rebuilding", .gather = command_rebuild, .show = overview_jobs},

    {"keygen", "FILE", "write a cluster key, or with --user that user's",
     "A user's key is made from the cluster's, which --key-file names. FILE must not exist yet.",
     .options = "u", .about = ABOUT_FILE, 1, 1, .gather = command_keygen, .show = show_key},

    {NULL},
};
/* clang-format on */

const struct command list_directory_command = {"ls",
                                               "--dir DIR",
                                               .options = "df",
                                               .about = ABOUT_FILE,
                                               .gather = command_ls_directory,
                                               .show = show_entries};

const struct command *commands_find(const char *name)
{
    for (const struct command *command = commands; command->name; command++)
        if (strcmp(command->name, name) == 0)
            return command;
    return NULL;
}
