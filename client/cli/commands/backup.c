#include "client/cli/commands/backup.h"

#include <stdio.h>

#include "client/cli/json/field.h"
#include "client/cli/results/checkpoint_json.h"
#include "client/cli/views/format.h"

enum {
    DEFAULT_SAVE_WAIT_MS = 600 * 1000
};

json_t *backup_request_save(struct invocation *invocation, bool stop, struct error *error)
{
    struct channel *channel = invocation->channel;
    channel_request(channel, pb_Request_save_request_tag)->save_request = (pb_SaveRequest){
        .selection = invocation->selection,
        .stop = stop,
        .wait_ms = invocation->wait_ms ? invocation->wait_ms : DEFAULT_SAVE_WAIT_MS};
    if (!channel_call(channel, pb_Reply_requested_save_tag, error)) {
        invocation_note_job_timeout(invocation, error);
        return NULL;
    }
    /* Without a commit, the job has finished instead. */
    const pb_RequestedSave *save = &channel->reply.requested_save;
    json_t *result = json_object();
    field_set_text(result, "job", invocation->selection.job);
    checkpoint_json_set_commit(result, save->has_commit ? &save->commit : NULL);
    field_set_flag(result, "stopped", stop || !save->has_commit);
    return result;
}

static json_t *run(struct invocation *invocation, struct error *error)
{
    return backup_request_save(invocation, false, error);
}

void backup_print_save(const json_t *save)
{
    if (json_is_null(json_object_get(save, "id")))
        printf("\"%s\" has finished.\n", text_of(save, "job"));
    else
        printf("\"%s\" has saved %s%s.\n", text_of(save, "job"), format_checkpoint(save).text,
               is_true(save, "stopped") ? ", and stopped" : "");
}

const struct command backup_command = {
    .name = "backup",
    .usage = "JOB",
    .summary = "have a running job save now",
    .details = "The job saves at its next should_save. This waits for the commit, for 600 s or "
               "--timeout; exit status 5 means that it did not come.",
    .options = {OPTION_USER, OPTION_SERIES},
    .subject = SUBJECT_JOB,
    .min_arguments = 1,
    .max_arguments = 1,
    .run = run,
    .print = backup_print_save,
    .activity = "Waiting for the job to save",
};
