#include "client/cli/commands.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>
#include <unistd.h>

#include "client/cli/entry.h"
#include "client/cli/report.h"
#include "client/cli/scan.h"
#include "client/cli/show.h"
#include "proto/text.h"

void commands_collect(void *owner, const pb_Reply *message)
{
    struct invocation *invocation = owner;
    if (message->which_body == pb_Reply_job_row_tag)
        json_array_append_new(invocation->rows, report_job(&message->job_row));
    else if (message->which_body == pb_Reply_checkpoint_row_tag)
        report_add_checkpoint(invocation->rows, &message->checkpoint_row);
    else if (message->which_body == pb_Reply_node_row_tag)
        json_array_append_new(invocation->rows, report_node(&message->node_row));
    else if (message->which_body == pb_Reply_warning_tag)
        fprintf(stderr, "epochctl: %s\n", message->warning.text);
}

/* The members of a oneof share their storage. */
json_t *commands_ask(struct invocation *invocation, pb_size_t tag, struct error *error)
{
    json_auto_t *rows = json_array();
    invocation->rows = rows;
    channel_request(invocation->channel, tag)->list_jobs = invocation->selection;
    bool done = channel_call(invocation->channel, pb_Reply_done_tag, error);
    invocation->rows = NULL;
    return done ? json_incref(rows) : NULL;
}

static json_t *gather_ping(struct invocation *invocation, struct error *error)
{
    (void)error;
    return report_daemon(&invocation->channel->welcome);
}

static json_t *gather_status(struct invocation *invocation, struct error *error)
{
    struct channel *channel = invocation->channel;
    channel_request(channel, pb_Request_status_tag);
    if (!channel_call(channel, pb_Reply_status_tag, error))
        return NULL;
    return report_status(&channel->welcome, &channel->reply.status);
}

static json_t *gather_jobs(struct invocation *invocation, struct error *error)
{
    return commands_ask(invocation, pb_Request_list_jobs_tag, error);
}

static json_t *gather_checkpoints(struct invocation *invocation, struct error *error)
{
    return commands_ask(invocation, pb_Request_list_checkpoints_tag, error);
}

static json_t *gather_job(struct invocation *invocation, struct error *error)
{
    json_auto_t *checkpoints = gather_checkpoints(invocation, error);
    json_auto_t *jobs = checkpoints ? gather_jobs(invocation, error) : NULL;
    if (!jobs)
        return NULL;
    json_t *job = json_incref(json_array_get(jobs, 0));
    json_t *newest = json_array_get(checkpoints, json_array_size(checkpoints) - 1);
    json_object_set(job, "checkpoint", newest ? newest : json_null());
    if (!job)
        error_set(error, ERROR_UNAVAILABLE, "the job's record cannot be read");
    return job;
}

static json_t *gather_verdicts(struct invocation *invocation, struct error *error)
{
    invocation->selection.has_set_aside = invocation->selection.set_aside = true;
    json_t *rows = commands_ask(invocation, pb_Request_verify_tag, error);
    for (size_t i = 0; i < json_array_size(rows); i++) {
        json_t *row = json_array_get(rows, i);
        if (!json_object_get(row, "problem"))
            json_object_set(row, "problem", json_null());
        json_object_set(row, "ok", json_boolean(json_is_null(json_object_get(row, "problem"))));
    }
    return rows;
}

static enum exit_code judge_verdicts(const json_t *rows)
{
    for (size_t i = 0; i < json_array_size(rows); i++)
        if (json_is_false(json_object_get(json_array_get(rows, i), "ok")))
            return EXIT_DAMAGE;
    return EXIT_OK;
}

bool commands_confirm(const struct invocation *invocation, struct error *error,
                      const char *question, ...)
{
    if (invocation->yes || !isatty(STDIN_FILENO))
        return true;
    va_list arguments;
    va_start(arguments, question);
    vfprintf(stderr, question, arguments);
    va_end(arguments);
    fputs(" [y/N] ", stderr);
    char answer[16] = "";
    if (fgets(answer, sizeof answer, stdin))
        answer[strcspn(answer, " \r\n")] = '\0';
    return strcasecmp(answer, "y") == 0 || strcasecmp(answer, "yes") == 0 ||
           fail(error, ERROR_INVALID, "nothing was changed");
}

const char *commands_series(const struct invocation *invocation)
{
    return invocation->selection.has_series ? invocation->selection.series : BACKUP_SERIES;
}

static json_t *list_directory(struct invocation *invocation, struct error *error)
{
    json_t *entries = scan_directory(invocation->path, invocation->state_file, error);
    for (size_t i = 0; i < json_array_size(entries); i++)
        json_array_set_new(entries, i, entry_report(json_array_get(entries, i)));
    return entries;
}

static json_t *gather_nodes(struct invocation *invocation, struct error *error)
{
    return commands_ask(invocation, pb_Request_list_nodes_tag, error);
}

static json_t *drain(struct invocation *invocation, struct error *error)
{
    static const char *const outcomes[] = {
        [pb_Duty_ACTIVE] = "active", [pb_Duty_DRAINING] = "drained", [pb_Duty_GONE] = "forgotten"};
    if (invocation->duty == pb_Duty_GONE &&
        !commands_confirm(invocation, error, "Take all that this node held for lost?"))
        return NULL;
    pb_Drain *request = &channel_request(invocation->channel, pb_Request_drain_tag)->drain;
    SET_TEXT(request->node, invocation->subject);
    request->duty = invocation->duty;
    if (!channel_call(invocation->channel, pb_Reply_done_tag, error))
        return NULL;
    return json_pack("{s:s, s:s}", "node", invocation->subject, "state",
                     outcomes[invocation->duty]);
}

static json_t *rebuild(struct invocation *invocation, struct error *error)
{
    return commands_ask(invocation, pb_Request_rebuild_tag, error);
}

static bool derive_key(const struct invocation *invocation, struct key *key, struct error *error)
{
    const char *path = invocation->connection.key_file ? invocation->connection.key_file
                                                       : getenv("EPOCHD_KEY_FILE");
    struct key cluster;
    if (!path)
        return fail(error, ERROR_INVALID,
                    "a user's key is made from the cluster's; give --key-file");
    return key_read(path, &cluster, error) &&
           (key_derive(&cluster, key_identity(&(struct key){.uid = invocation->selection.uid}).text,
                       key) ||
            fail(error, ERROR_INVALID, "%s is not the cluster's key", path));
}

static json_t *keygen(struct invocation *invocation, struct error *error)
{
    struct key key;
    if (!(invocation->selection.has_uid ? derive_key(invocation, &key, error)
                                        : key_generate(&key, error)) ||
        !key_write(invocation->subject, &key, error))
        return NULL;
    return json_pack("{s:s, s:s}", "file", invocation->subject, "identity",
                     key_identity(&key).text);
}

const struct command commands[] = {
    {"ping", "", "check that the daemon answers", "", ABOUT_NOTHING, 0, 0, gather_ping, show_ping},
    {"status", "", "this node's workers, memory and disk", "", ABOUT_NOTHING, 0, 0, gather_status,
     show_status},
    {"jobs", "", "list jobs", "u", ABOUT_NOTHING, 0, 0, gather_jobs, show_jobs},
    {"ls", "JOB", "list a job's checkpoints, or with --dir a directory's", "usa", ABOUT_JOB, 1, 1,
     gather_checkpoints, show_checkpoints},
    {"show", "JOB [ID]", "a job, and its newest checkpoint or that one", "usa", ABOUT_JOB, 1, 2,
     gather_job, show_job},
    {"verify", "JOB [ID]", "read every copy, and compare its checksums", "usa", ABOUT_JOB, 1, 2,
     gather_verdicts, show_verdicts, judge_verdicts},
    {"wait", "JOB [ID]", "wait for a checkpoint, or for the next after that one", "us", ABOUT_JOB,
     1, 2, command_wait, show_checkpoint},
    {"backup", "JOB", "have a running job save now", "us", ABOUT_JOB, 1, 1, command_backup,
     show_save},
    {"stop", "JOB", "have a running job save, and stop", "us", ABOUT_JOB, 1, 1, command_stop,
     show_save},
    {"rollback", "JOB ID", "set aside all that is newer, so that the job resumes there", "us",
     ABOUT_JOB, 2, 2, command_rollback, show_rollback},
    {"pin", "JOB ID", "keep a checkpoint, whatever the policy", "us", ABOUT_JOB, 2, 2, command_pin,
     show_pin},
    {"unpin", "JOB ID", "leave it to the policy again", "us", ABOUT_JOB, 2, 2, command_unpin,
     show_pin},
    {"delete-backup", "JOB", "delete a stopped job's backup, so that it starts over", "u",
     ABOUT_JOB, 1, 1, command_delete_backup, show_deletion},
    {"rm", "JOB [ID]", "delete a checkpoint, or a stopped job or its --series", "us", ABOUT_JOB, 1,
     2, command_rm, show_deletion},
    {"export", "JOB [ID] PATH", "write a checkpoint out as plain files", "usbTpf",
     ABOUT_JOB_AND_PATH, 2, 3, command_export, show_export},
    {"import", "JOB PATH", "take in a checkpoint, or a directory's newest", "seSf",
     ABOUT_JOB_AND_PATH, 2, 2, command_import, show_import},
    {"nodes", "", "list the nodes of the cluster", "", ABOUT_NOTHING, 0, 0, gather_nodes,
     show_nodes},
    {"drain", "NODE", "move a node's copies to others", "UF", ABOUT_NODE, 1, 1, drain, show_duty},
    {"rebuild", "", "remake the catalog from the nodes and the archive", "", ABOUT_NOTHING, 0, 0,
     rebuild, show_jobs},
    {"keygen", "FILE", "write a cluster key, or with --user that user's", "u", ABOUT_FILE, 1, 1,
     keygen, show_key},
    {NULL},
};

const struct command list_directory_command = {
    "ls", "--dir DIR", "", "df", ABOUT_FILE, 0, 0, list_directory, show_entries};
