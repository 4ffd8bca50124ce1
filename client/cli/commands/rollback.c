#include "client/cli/commands/rollback.h"

#include <stdio.h>

#include "client/cli/invocation/requests.h"
#include "client/cli/json/field.h"
#include "client/cli/terminal/prompt.h"
#include "client/cli/views/format.h"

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

static json_t *run(struct invocation *invocation, struct error *error)
{
    json_auto_t *target = requests_checkpoint(invocation, error);
    json_auto_t *all = target ? requests_checkpoints_of_any_id(invocation, error) : NULL;
    json_int_t newer = count_newer(all, target);
    if (!all ||
        (newer && !prompt_confirm(
                      invocation->yes, error, "Go back to %s, and reject %s of the series \"%s\"?",
                      format_checkpoint(target).text, cell_of_count(newer, "newer checkpoint").text,
                      text_of(target, "series"))) ||
        !requests_change(invocation, pb_Request_roll_back_tag, error))
        return NULL;
    json_t *result = requests_checkpoint(invocation, error);
    /* How many were rejected. The field's name is public. */
    json_object_set_new(result, "set_aside", json_integer(newer));
    return result;
}

static void print(const json_t *rollback)
{
    printf("The series \"%s\" goes on from %s; %lld newer rejected.\n", text_of(rollback, "series"),
           format_checkpoint(rollback).text, number_of(rollback, "set_aside"));
}

const struct command rollback_command = {
    .name = "rollback",
    .usage = "JOB ID",
    .summary = "reject all that is newer, and resume from there",
    .details = "The job must be stopped. A rollback to a checkpoint that was rejected brings it "
               "back, so this can be undone until that is pruned.",
    .options = {OPTION_USER, OPTION_SERIES, OPTION_YES},
    .subject = SUBJECT_JOB,
    .min_arguments = 2,
    .max_arguments = 2,
    .run = run,
    .print = print,
};
