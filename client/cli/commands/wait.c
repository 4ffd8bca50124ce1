#include "client/cli/commands/wait.h"

#include "client/cli/json/field.h"
#include "client/cli/json/rows.h"
#include "client/cli/views/checkpoint_view.h"
#include "client/lib/calls/reader.h"

static json_t *run(struct invocation *invocation, struct error *error)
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
    if (!answered) {
        invocation_note_job_timeout(invocation, error);
        return NULL;
    }
    json_t *row = rows_last(rows);
    field_set_flag(row, "follows_gap", invocation->channel->reply.restored.gap);
    if (!row) {
        invocation->failure_code = EXIT_JOB_ENDED;
        error_set(error, ERROR_INVALID, "the job has finished");
    }
    return json_incref(row);
}

const struct command wait_command = {
    .name = "wait",
    .usage = "JOB [ID]",
    .summary = "wait for a checkpoint, or for the next after that one",
    .details = "It waits without end, unless --timeout is given. Exit status 5 means that the time "
               "ran out, and 6 that the job has finished.",
    .options = {OPTION_USER, OPTION_SERIES},
    .subject = SUBJECT_JOB,
    .min_arguments = 1,
    .max_arguments = 2,
    .run = run,
    .print = checkpoint_view_print,
    .activity = "Waiting for a checkpoint",
};
