#include "client/cli/commands/rm.h"

#include <limits.h>
#include <stdio.h>

#include "client/cli/invocation/requests.h"
#include "client/cli/json/field.h"
#include "client/cli/json/rows.h"
#include "client/cli/terminal/prompt.h"
#include "client/cli/views/format.h"

static bool is_good_backup(const json_t *row)
{
    return has_text(row, "series", BACKUP_SERIES) && has_text(row, "state", "committed");
}

static bool confirm_one(struct invocation *invocation, const json_t *to_delete, struct error *error)
{
    json_auto_t *all = requests_checkpoints_of_any_id(invocation, error);
    size_t backups = 0;
    for (size_t i = 0; i < json_array_size(all); i++)
        backups += is_good_backup(json_array_get(all, i));
    return all && prompt_confirm(
                      invocation->yes, error, "Delete %s of \"%s\"%s?",
                      format_checkpoint(to_delete).text, invocation->subject,
                      is_good_backup(to_delete) && backups == 1 ? ", its only good backup" : "");
}

static bool confirm_many(const struct invocation *invocation, const json_t *to_delete,
                         struct error *error)
{
    if (json_array_size(to_delete) == 0)
        return prompt_confirm(invocation->yes, error,
                              "Delete \"%s\", which has no checkpoints, and its history?",
                              invocation->subject);
    json_int_t bytes = 0;
    for (size_t i = 0; i < json_array_size(to_delete); i++)
        bytes += number_of(json_array_get(to_delete, i), "bytes");
    return prompt_confirm(invocation->yes, error, "Delete %s (%s) of \"%s\"%s?",
                          cell_of_count((int64_t)json_array_size(to_delete), "checkpoint").text,
                          cell_of_size(bytes).text, invocation->subject,
                          rows_find(to_delete, "series", BACKUP_SERIES) ? ", so that it starts over"
                                                                        : "");
}

json_t *rm_delete_selected(struct invocation *invocation, pb_size_t tag, struct error *error)
{
    invocation_include_unusable(invocation);
    json_auto_t *listed = requests_checkpoints(invocation, error);
    if (!listed)
        return NULL;
    json_auto_t *to_delete = json_array();
    for (size_t i = 0; i < json_array_size(listed); i++)
        if (!is_true(json_array_get(listed, i), "pinned"))
            json_array_append(to_delete, json_array_get(listed, i));
    bool is_whole_job = !invocation->selection.has_id && !invocation->selection.has_series;
    bool loses_nothing =
        json_array_size(listed) == 0 ? !is_whole_job : json_array_size(to_delete) == 0;
    bool confirmed =
        loses_nothing || !prompt_would_ask(invocation->yes) ||
        (invocation->selection.has_id ? confirm_one(invocation, rows_last(to_delete), error)
                                      : confirm_many(invocation, to_delete, error));
    if (!confirmed || !requests_change(invocation, tag, error))
        return NULL;
    return json_pack("{s:s, s:I}", "job", invocation->selection.job, "deleted",
                     (json_int_t)json_array_size(to_delete));
}

static json_t *run(struct invocation *invocation, struct error *error)
{
    return rm_delete_selected(invocation, pb_Request_remove_tag, error);
}

void rm_print(const json_t *deletion)
{
    printf("Deleted %s of \"%s\".\n",
           cell_of_count(number_of(deletion, "deleted"), "checkpoint").text,
           text_of(deletion, "job"));
}

const struct command rm_command = {
    .name = "rm",
    .usage = "JOB... | JOB ID",
    .summary = "delete a checkpoint, or stopped jobs or their --series",
    .details = "Every copy goes, also in the archive. It refuses pinned checkpoints. This cannot "
               "be undone. A JOB may be a pattern, such as 'sweep-*'.",
    .options = {OPTION_USER, OPTION_SERIES, OPTION_YES},
    .subject = SUBJECT_JOBS,
    .min_arguments = 1,
    .max_arguments = INT_MAX,
    .run = run,
    .print = rm_print,
    .verb = "Delete",
    .deletes = true,
    .activity = "Deleting",
};
