#include "client/cli/commands.h"

#include <stdio.h>
#include <string.h>
#include <strings.h>
#include <unistd.h>

#include "client/cli/report.h"
#include "client/cli/show.h"

void commands_collect(void *owner, const pb_Reply *message)
{
    struct invocation *invocation = owner;
    if (message->which_body == pb_Reply_job_row_tag)
        json_array_append_new(invocation->rows, report_job(&message->job_row));
    else if (message->which_body == pb_Reply_checkpoint_row_tag)
        report_add_checkpoint(invocation->rows, &message->checkpoint_row);
    else if (message->which_body == pb_Reply_warning_tag)
        fprintf(stderr, "epochctl: %s\n", message->warning.text);
}

/* For any request that takes a Selection: the members of a oneof share their storage. */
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

static bool confirm(const struct invocation *invocation, size_t count, struct error *error)
{
    if (invocation->yes || count == 0 || !isatty(STDIN_FILENO))
        return true;
    fprintf(stderr, "Delete the %zu backup%s of \"%s\", so that it starts over? [y/N] ", count,
            count == 1 ? "" : "s", invocation->selection.job);
    char answer[16] = "";
    if (fgets(answer, sizeof answer, stdin))
        answer[strcspn(answer, " \r\n")] = '\0';
    return strcasecmp(answer, "y") == 0 || strcasecmp(answer, "yes") == 0 ||
           fail(error, ERROR_INVALID, "nothing was deleted");
}

static json_t *delete_backup(struct invocation *invocation, struct error *error)
{
    invocation->selection.has_set_aside = invocation->selection.set_aside = true;
    json_auto_t *doomed = gather_checkpoints(invocation, error);
    if (!doomed || !confirm(invocation, json_array_size(doomed), error))
        return NULL;
    json_auto_t *done = ask(invocation, pb_Request_purge_tag, error);
    return done ? json_pack("{s:s, s:I}", "job", invocation->selection.job, "deleted",
                            (json_int_t)json_array_size(doomed))
                : NULL;
}

const struct command commands[] = {
    {"ping", "", "check that the daemon answers", 0, 0, gather_ping, show_ping, NULL},
    {"status", "", "this node's workers, memory and disk", 0, 0, gather_status, show_status, NULL},
    {"jobs", "", "list jobs", 0, 0, gather_jobs, show_jobs, NULL},
    {"ls", "JOB", "list a job's checkpoints, oldest first", 1, 1, gather_checkpoints,
     show_checkpoints, NULL},
    {"show", "JOB [ID]", "a job, and its newest checkpoint or that one", 1, 2, gather_job, show_job,
     NULL},
    {"verify", "JOB [ID]", "read checkpoints, and compare their checksums", 1, 2, gather_verdicts,
     show_verdicts, judge_verdicts},
    {"delete-backup", "JOB", "delete a stopped job's backup, so that it starts over", 1, 1,
     delete_backup, show_deletion, NULL},
    {NULL},
};
