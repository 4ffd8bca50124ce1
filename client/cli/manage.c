/* The commands that wait for a job's checkpoints, ask for one, or change which it has. */
#include "client/cli/command_table.h"
#include "client/cli/json/field.h"
#include "client/cli/json/rows.h"
#include "client/cli/results/result.h"
#include "client/cli/terminal/format.h"
#include "client/lib/calls/reader.h"
#include "common/text.h"

enum {
    DEFAULT_SAVE_WAIT_MS = 600 * 1000
};

static json_t *blame_the_job(struct invocation *invocation, const struct error *error)
{
    if (error->code == ERROR_TIMEOUT && !invocation->channel->broken.code)
        invocation->failure = EXIT_TIMEOUT;
    return NULL;
}

json_t *command_wait(struct invocation *invocation, struct error *error)
{
    const pb_Selection *selection = &invocation->selection;
    pb_Read request = {.selection = *selection,
                       .choice = {.which_which = selection->has_id ? pb_Choice_after_tag : 0,
                                  .after = selection->id},
                       .wait_ms = invocation->wait_ms ? invocation->wait_ms
                                                      : LIMIT_TIMEOUT_SECONDS * INT64_C(1000),
                       .peek = true};
    SET_TEXT(request.choice.series, invocation_series(invocation));
    json_auto_t *rows = invocation->rows = json_array();
    bool answered = reader_ask(invocation->channel, &request, error);
    invocation->rows = NULL;
    if (!answered)
        return blame_the_job(invocation, error);
    json_t *row = rows_last(rows);
    json_object_set_new(row, "follows_gap", json_boolean(invocation->channel->reply.restored.gap));
    if (!row) {
        invocation->failure = EXIT_JOB_ENDED;
        error_set(error, ERROR_INVALID, "the job has finished");
    }
    return json_incref(row);
}

static json_t *save_request(struct invocation *invocation, bool stop, struct error *error)
{
    struct channel *channel = invocation->channel;
    channel_request(channel, pb_Request_save_request_tag)->save_request = (pb_SaveRequest){
        .selection = invocation->selection,
        .stop = stop,
        .wait_ms = invocation->wait_ms ? invocation->wait_ms : DEFAULT_SAVE_WAIT_MS};
    if (!channel_call(channel, pb_Reply_requested_save_tag, error))
        return blame_the_job(invocation, error);
    const pb_RequestedSave *requested_save = &channel->reply.requested_save;
    json_t *result = report_save(invocation->selection.job,
                                 requested_save->has_commit ? &requested_save->commit : NULL);
    json_object_set_new(result, "stopped", json_boolean(stop || !requested_save->has_commit));
    return result;
}

json_t *command_backup(struct invocation *invocation, struct error *error)
{
    return save_request(invocation, false, error);
}

json_t *command_stop(struct invocation *invocation, struct error *error)
{
    return save_request(invocation, true, error);
}

static bool change(struct invocation *invocation, pb_size_t tag, struct error *error)
{
    json_auto_t *no_rows = invocation_ask(invocation, tag, error);
    return no_rows != NULL;
}

static json_t *list_selected(struct invocation *invocation, struct error *error)
{
    invocation->selection.has_include_unusable = invocation->selection.include_unusable = true;
    return invocation_ask(invocation, pb_Request_list_checkpoints_tag, error);
}

static json_t *describe_selected(struct invocation *invocation, struct error *error)
{
    json_auto_t *rows = list_selected(invocation, error);
    return json_incref(json_array_get(rows, 0));
}

static json_t *set_pinned(struct invocation *invocation, bool pinned, struct error *error)
{
    json_auto_t *checkpoint = describe_selected(invocation, error);
    if (!checkpoint ||
        !change(invocation, pinned ? pb_Request_pin_tag : pb_Request_unpin_tag, error))
        return NULL;
    json_object_set_new(checkpoint, "pinned", json_boolean(pinned));
    return json_incref(checkpoint);
}

json_t *command_pin(struct invocation *invocation, struct error *error)
{
    return set_pinned(invocation, true, error);
}

json_t *command_unpin(struct invocation *invocation, struct error *error)
{
    return set_pinned(invocation, false, error);
}

static json_int_t count_newer(const json_t *rows, const json_t *than)
{
    json_int_t count = 0;
    for (size_t i = 0; i < json_array_size(rows); i++) {
        const json_t *row = json_array_get(rows, i);
        count += number_of(row, "id") > number_of(than, "id") &&
                 has_text(row, "series", text_of(than, "series")) &&
                 !has_text(row, "state", "rejected");
    }
    return count;
}

json_t *command_rollback(struct invocation *invocation, struct error *error)
{
    json_auto_t *target = describe_selected(invocation, error);
    invocation->selection.has_id = false;
    json_auto_t *all = target ? list_selected(invocation, error) : NULL;
    invocation->selection.has_id = true;
    json_int_t newer = count_newer(all, target);
    if (!all ||
        (newer && !invocation_confirm(
                      invocation, error, "Go back to %s, and set aside %s of the series \"%s\"?",
                      format_checkpoint(target).text, cell_of_count(newer, "newer checkpoint").text,
                      text_of(target, "series"))) ||
        !change(invocation, pb_Request_roll_back_tag, error))
        return NULL;
    json_t *result = describe_selected(invocation, error);
    json_object_set_new(result, "set_aside", json_integer(newer));
    return result;
}

static bool is_good_backup(const json_t *row)
{
    return has_text(row, "series", BACKUP_SERIES) && has_text(row, "state", "committed");
}

static bool confirm_one(struct invocation *invocation, const json_t *doomed, struct error *error)
{
    invocation->selection.has_id = false;
    json_auto_t *all = list_selected(invocation, error);
    invocation->selection.has_id = true;
    size_t backups = 0;
    for (size_t i = 0; i < json_array_size(all); i++)
        backups += is_good_backup(json_array_get(all, i));
    return all && invocation_confirm(
                      invocation, error, "Delete %s of \"%s\"%s?", format_checkpoint(doomed).text,
                      invocation->subject,
                      is_good_backup(doomed) && backups == 1 ? ", its only good backup" : "");
}

static bool confirm_many(const struct invocation *invocation, const json_t *doomed,
                         struct error *error)
{
    json_int_t bytes = 0;
    for (size_t i = 0; i < json_array_size(doomed); i++)
        bytes += number_of(json_array_get(doomed, i), "bytes");
    return invocation_confirm(
        invocation, error, "Delete %s (%s) of \"%s\"%s?",
        cell_of_count((int64_t)json_array_size(doomed), "checkpoint").text,
        cell_of_size(bytes).text, invocation->subject,
        rows_find(doomed, "series", BACKUP_SERIES) ? ", so that it starts over" : "");
}

static json_t *delete_selected(struct invocation *invocation, pb_size_t tag, struct error *error)
{
    json_auto_t *listed = list_selected(invocation, error);
    if (!listed)
        return NULL;
    json_auto_t *doomed = json_array();
    for (size_t i = 0; i < json_array_size(listed); i++)
        if (!is_true(json_array_get(listed, i), "pinned"))
            json_array_append(doomed, json_array_get(listed, i));
    bool agreed = json_array_size(doomed) == 0 || !invocation_would_ask(invocation) ||
                  (invocation->selection.has_id ? confirm_one(invocation, rows_last(doomed), error)
                                                : confirm_many(invocation, doomed, error));
    if (!agreed || !change(invocation, tag, error))
        return NULL;
    return json_pack("{s:s, s:I}", "job", invocation->selection.job, "deleted",
                     (json_int_t)json_array_size(doomed));
}

json_t *command_delete_backup(struct invocation *invocation, struct error *error)
{
    invocation->selection.has_series = true;
    SET_TEXT(invocation->selection.series, BACKUP_SERIES);
    return delete_selected(invocation, pb_Request_purge_tag, error);
}

json_t *command_rm(struct invocation *invocation, struct error *error)
{
    return delete_selected(invocation, pb_Request_remove_tag, error);
}
