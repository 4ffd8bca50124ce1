#include "client/cli/commands.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>
#include <unistd.h>

#include "client/cli/report.h"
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

/* For any request that takes a Selection or nothing: the members of a oneof share their storage. */
static json_t *ask(struct invocation *invocation, pb_size_t tag, struct error *error)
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
    return ask(invocation, pb_Request_list_jobs_tag, error);
}

static json_t *gather_checkpoints(struct invocation *invocation, struct error *error)
{
    return ask(invocation, pb_Request_list_checkpoints_tag, error);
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
    json_t *rows = ask(invocation, pb_Request_verify_tag, error);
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

static bool confirm(const struct invocation *invocation, const char *question, struct error *error)
{
    if (invocation->yes || !isatty(STDIN_FILENO))
        return true;
    fprintf(stderr, "%s [y/N] ", question);
    char answer[16] = "";
    if (fgets(answer, sizeof answer, stdin))
        answer[strcspn(answer, " \r\n")] = '\0';
    return strcasecmp(answer, "y") == 0 || strcasecmp(answer, "yes") == 0 ||
           fail(error, ERROR_INVALID, "nothing was changed");
}

static json_t *delete_backup(struct invocation *invocation, struct error *error)
{
    invocation->selection.has_set_aside = invocation->selection.set_aside = true;
    json_auto_t *doomed = gather_checkpoints(invocation, error);
    size_t count = json_array_size(doomed);
    char question[2 * LIMIT_JOB_NAME_BYTES];
    text_format(question, sizeof question,
                "Delete the %zu backup%s of \"%s\", so that it starts over?", count,
                count == 1 ? "" : "s", invocation->subject);
    if (!doomed || (count > 0 && !confirm(invocation, question, error)))
        return NULL;
    json_auto_t *done = ask(invocation, pb_Request_purge_tag, error);
    return done ? json_pack("{s:s, s:I}", "job", invocation->selection.job, "deleted",
                            (json_int_t)count)
                : NULL;
}

static json_t *gather_nodes(struct invocation *invocation, struct error *error)
{
    return ask(invocation, pb_Request_list_nodes_tag, error);
}

static json_t *drain(struct invocation *invocation, struct error *error)
{
    static const char *const outcomes[] = {
        [pb_Duty_ACTIVE] = "active", [pb_Duty_DRAINING] = "drained", [pb_Duty_GONE] = "forgotten"};
    if (invocation->duty == pb_Duty_GONE &&
        !confirm(invocation, "Take all that this node held for lost?", error))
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
    return ask(invocation, pb_Request_rebuild_tag, error);
}

static bool derive_key(const struct invocation *invocation, struct key *key, struct error *error)
{
    const char *path = invocation->key_file ? invocation->key_file : getenv("EPOCHD_KEY_FILE");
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
    {"ping", "", "check that the daemon answers", ABOUT_NOTHING, 0, 0, gather_ping, show_ping},
    {"status", "", "this node's workers, memory and disk", ABOUT_NOTHING, 0, 0, gather_status,
     show_status},
    {"jobs", "", "list jobs", ABOUT_NOTHING, 0, 0, gather_jobs, show_jobs},
    {"ls", "JOB", "list a job's checkpoints, oldest first", ABOUT_JOB, 1, 1, gather_checkpoints,
     show_checkpoints},
    {"show", "JOB [ID]", "a job, and its newest checkpoint or that one", ABOUT_JOB, 1, 2,
     gather_job, show_job},
    {"verify", "JOB [ID]", "read every copy, and compare its checksums", ABOUT_JOB, 1, 2,
     gather_verdicts, show_verdicts, judge_verdicts},
    {"delete-backup", "JOB", "delete a stopped job's backup, so that it starts over", ABOUT_JOB, 1,
     1, delete_backup, show_deletion},
    {"nodes", "", "list the nodes of the cluster", ABOUT_NOTHING, 0, 0, gather_nodes, show_nodes},
    {"drain", "NODE", "move a node's copies to others", ABOUT_NODE, 1, 1, drain, show_duty},
    {"rebuild", "", "remake the catalog from the nodes and the archive", ABOUT_NOTHING, 0, 0,
     rebuild, show_jobs},
    {"keygen", "FILE", "write a cluster key, or with --user that user's", ABOUT_FILE, 1, 1, keygen,
     show_key},
    {NULL},
};
