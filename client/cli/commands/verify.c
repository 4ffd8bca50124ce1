#include "client/cli/commands/verify.h"

#include <limits.h>

#include "client/cli/invocation/requests.h"
#include "client/cli/json/field.h"
#include "client/cli/terminal/table.h"
#include "client/cli/views/checkpoint_view.h"
#include "client/cli/views/format.h"

static json_t *run(struct invocation *invocation, struct error *error)
{
    invocation_include_unusable(invocation);
    json_t *rows = requests_rows(invocation, pb_Request_verify_tag, error);
    for (size_t i = 0; i < json_array_size(rows); i++) {
        json_t *row = json_array_get(rows, i);
        if (!json_object_get(row, "problem")) {
            json_object_set(row, "problem", json_null());
            json_object_set(row, "damaged", json_false());
        }
        json_object_set(row, "ok", json_boolean(json_is_null(json_object_get(row, "problem"))));
    }
    return rows;
}

static enum exit_code exit_code_of(const json_t *rows)
{
    enum exit_code code = EXIT_OK;
    for (size_t i = 0; i < json_array_size(rows); i++) {
        if (is_true(json_array_get(rows, i), "damaged"))
            return EXIT_DAMAGE;
        if (!is_true(json_array_get(rows, i), "ok"))
            code = EXIT_REFUSED;
    }
    return code;
}

static struct cell format_result(const json_t *checkpoint)
{
    if (is_true(checkpoint, "ok") || is_true(checkpoint, "damaged"))
        return checkpoint_view_format_problem(json_object_get(checkpoint, "problem"));
    return cell_of(STYLE_WARNING, "not all copies were read: %s", text_of(checkpoint, "problem"));
}

static void print(const json_t *checkpoints)
{
    static const struct column columns[] = {
        {"ID", "id", format_plain, COLUMN_RIGHT},
        {"SERIES", "series", format_plain},
        {"EPOCH", "epoch", format_plain, COLUMN_RIGHT},
        {"STEP", "step", format_plain, COLUMN_RIGHT | COLUMN_OPTIONAL},
        {"SIZE", "bytes", format_size, COLUMN_RIGHT},
        {"RESULT", NULL, format_result, COLUMN_NOTE},
        {NULL},
    };
    table_print(columns, checkpoints, "No checkpoints.");
}

const struct command verify_command = {
    .name = "verify",
    .usage = "JOB... | JOB ID",
    .summary = "read every copy, and compare its checksums",
    .details = "That includes the archive's. A copy that fails is replaced, if another is intact. "
               "Exit status 4 means that damage was found, and 1 that a copy was out of reach.",
    .options = {OPTION_USER, OPTION_SERIES, OPTION_YES},
    .subject = SUBJECT_JOBS,
    .min_arguments = 1,
    .max_arguments = INT_MAX,
    .run = run,
    .print = print,
    .verb = "Verify",
    .activity = "Verifying",
    .exit_code = exit_code_of,
};
