#include "client/cli/commands/ls.h"

#include "client/cli/candidate/candidate.h"
#include "client/cli/invocation/requests.h"
#include "client/cli/scan/scan.h"
#include "client/cli/terminal/table.h"
#include "client/cli/views/checkpoint_view.h"
#include "client/cli/views/format.h"

static json_t *list_directory(struct invocation *invocation, struct error *error)
{
    json_t *candidates = scan_directory(invocation->path, invocation->state_file, error);
    for (size_t i = 0; i < json_array_size(candidates); i++)
        json_array_set_new(candidates, i, candidate_to_result(json_array_get(candidates, i)));
    return candidates;
}

static void print_directory(const json_t *candidates)
{
    static const struct column columns[] = {
        {"NAME", "name", format_plain},
        {"LAYOUT", "layout", format_plain},
        {"EPOCH", "epoch", format_plain, COLUMN_RIGHT},
        {"STEP", "step", format_plain, COLUMN_RIGHT | COLUMN_OPTIONAL},
        {"SIZE", "bytes", format_size, COLUMN_RIGHT},
        {"RESULT", "problem", checkpoint_view_format_problem, COLUMN_NOTE},
        {NULL},
    };
    table_print(columns, candidates, "No checkpoints.");
}

static const struct command ls_directory_command = {
    .name = "ls",
    .usage = "--dir DIR",
    .options = {OPTION_DIR, OPTION_STATE_FILE},
    .subject = SUBJECT_FILE,
    .run = list_directory,
    .print = print_directory,
};

static bool check_options(const struct invocation *invocation, struct error *error)
{
    return !invocation->state_file || fail(error, ERROR_INVALID, "--state-file goes with --dir");
}

const struct command ls_command = {
    .name = "ls",
    .usage = "JOB",
    .summary = "list a job's checkpoints, or with --dir a directory's",
    .details = "The oldest comes first. With --dir it takes no JOB, and needs no daemon.",
    .options = {OPTION_USER, OPTION_SERIES, OPTION_ALL, OPTION_DIR, OPTION_STATE_FILE},
    .subject = SUBJECT_JOB,
    .min_arguments = 1,
    .max_arguments = 1,
    .run = requests_checkpoints,
    .print = checkpoint_view_print_table,
    .with_dir = &ls_directory_command,
    .check_options = check_options,
};
