/*
 * An import is a launch like any other, which saves once. So the daemon knows nothing of imports,
 * and never reads PATH.
 *
 *   1. Find which checkpoint PATH means, and its position (import/source.c, on top of scan/).
 *   2. Ask the user, if the series has checkpoints already.
 *   3. Join the job, with a rank for each shard, and begin a save (import/launch.c).
 *   4. Copy the files into that save (import/parts.c).
 *   5. End the save, and wait for the commit.
 *
 * What can fail:
 *   - The newest checkpoint in PATH is incomplete. It is skipped, with a line that says why.
 *   - None is complete, it is unclear which is the newest, or nothing gives its position. The error
 *     says what to pass, and the job has not been touched.
 *   - A rank cannot join, as when the job is running. The other ranks give up too.
 *   - A file cannot be copied or differs from an export's manifest, or this process is killed. The
 *     save is dropped, and the job keeps the checkpoints that it had.
 *
 * PATH is only ever read.
 */
#include "client/cli/commands/import.h"

#include <stdio.h>
#include <stdlib.h>
#include <sys/resource.h>

#include "client/cli/files/copier.h"
#include "client/cli/import/launch.h"
#include "client/cli/import/parts.h"
#include "client/cli/import/source.h"
#include "client/cli/invocation/requests.h"
#include "client/cli/json/field.h"
#include "client/cli/terminal/prompt.h"
#include "client/cli/views/format.h"

static bool confirm_if_saved(struct invocation *invocation, struct error *error)
{
    struct error no_such_job;
    invocation->selection.has_series = true;
    json_auto_t *saved = requests_checkpoints(invocation, &no_such_job);
    return json_array_size(saved) == 0 ||
           prompt_confirm(invocation->yes, error,
                          "The series \"%s\" has checkpoints. Make this its newest?",
                          invocation->selection.series);
}

/* Each rank has a connection of its own. */
static void raise_open_file_limit(void)
{
    struct rlimit files;
    if (getrlimit(RLIMIT_NOFILE, &files) == 0)
        setrlimit(RLIMIT_NOFILE, &(struct rlimit){files.rlim_max, files.rlim_max});
}

static json_t *make_result(const struct invocation *invocation, const json_t *candidate,
                           uint64_t id, uint64_t bytes)
{
    return json_pack("{s:s, s:I, s:s, s:O, s:O, s:o, s:I}", "job", invocation->selection.job, "id",
                     (json_int_t)id, "series", invocation_series(invocation), "epoch",
                     json_object_get(candidate, "epoch"), "step",
                     json_object_get(candidate, "step"), "path",
                     field_clean_text(text_of(candidate, "path")), "bytes", (json_int_t)bytes);
}

static json_t *run(struct invocation *invocation, struct error *error)
{
    if (!invocation->selection.has_series)
        SET_TEXT(invocation->selection.series, BACKUP_SERIES);
    /* A join takes its key only from the environment. */
    if (invocation->connection.key_file)
        setenv("EPOCHD_KEY_FILE", invocation->connection.key_file, true);
    json_auto_t *candidate = import_source_find(invocation, error);
    struct import_launch launch = {.invocation = invocation, .candidate = candidate};
    if (!candidate || !import_parts_count_ranks(candidate, &launch.world_size, error) ||
        !confirm_if_saved(invocation, error))
        return NULL;
    if (launch.world_size > 1)
        raise_open_file_limit();

    struct copier copier = {0};
    uint64_t id = 0;
    bool committed =
        import_launch_join(&launch, error) && import_launch_begin_save(&launch, error) &&
        import_parts_copy(&copier, &launch, error) && import_launch_commit(&launch, &id, error);
    copier_close(&copier);
    import_launch_close(&launch);
    return committed ? make_result(invocation, candidate, id, copier.done_bytes) : NULL;
}

static void print(const json_t *result)
{
    printf("Imported %s as %s of \"%s\", %s.\n", text_of(result, "path"),
           format_checkpoint(result).text, text_of(result, "job"),
           format_size(json_object_get(result, "bytes")).text);
}

static bool check_options(const struct invocation *invocation, struct error *error)
{
    return !invocation->as_one || !invocation->state_file ||
           fail(error, ERROR_INVALID, "give --as-one or --state-file, not both");
}

const struct command import_command = {
    .name = "import",
    .usage = "JOB PATH",
    .summary = "store a checkpoint, or a directory's newest",
    .details =
        "PATH is an export, another tool's checkpoint or a directory of them, or any file or "
        "directory with --epoch or --step. With --yes it also takes one that looks incomplete.",
    .options = {OPTION_SERIES, OPTION_EPOCH, OPTION_STEP, OPTION_STAGE, OPTION_AS_ONE,
                OPTION_STATE_FILE, OPTION_YES},
    .subject = SUBJECT_JOB_AND_PATH,
    .min_arguments = 2,
    .max_arguments = 2,
    .run = run,
    .print = print,
    .activity = "Importing",
    .may_create_job = true,
    .check_options = check_options,
};
