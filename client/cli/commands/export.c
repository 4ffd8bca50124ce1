/*
 * An export is copied by this process, with the user's rights. The daemon never writes to PATH.
 *
 *   1. The daemon verifies the checkpoint, fetches what this node lacks, and leases it to us,
 *      so that it is not pruned meanwhile (export/exporter.c).
 *   2. Its files are copied into a hidden directory beside PATH, and a manifest with their
 *      checksums is added (export/plain.c).
 *   3. That is renamed to PATH.
 *
 * With --tensorflow, PATH is a directory of checkpoints. The files go into it in the same way, with
 * no manifest, and its state file is replaced last (export/tensorflow_directory.c).
 *
 * What can fail:
 *   - There is no such checkpoint or no intact copy of it, or PATH is taken. Nothing is written.
 *   - A read or a write fails. The hidden directory is removed, and PATH does not appear.
 *   - This process is killed. The lease ends with the connection, and the next export to the same
 *     PATH removes the hidden directory.
 *   - With --tensorflow, it stops between the files and the state file. The files stay, but
 *     TensorFlow still sees the checkpoint before as the newest.
 */
#include "client/cli/commands/export.h"

#include <stdio.h>

#include "client/cli/export/exporter.h"
#include "client/cli/export/plain.h"
#include "client/cli/export/tensorflow_directory.h"
#include "client/cli/files/copier.h"
#include "client/cli/json/field.h"
#include "client/cli/results/checkpoint_json.h"
#include "client/cli/views/format.h"

static json_t *run(struct invocation *invocation, struct error *error)
{
    struct exporter exporter = {.invocation = invocation};
    if (!exporter_lease(&exporter, error))
        return NULL;
    json_auto_t *result = checkpoint_json_describe(&exporter.leased.checkpoint);
    json_object_set_new(result, "stage", json_integer(exporter.leased.stage));
    json_object_set_new(result, "job", json_string(invocation->selection.job));
    bool exported = invocation->tensorflow ? export_to_tensorflow_directory(&exporter, error)
                                           : export_plain(&exporter, result, error);
    copier_close(&exporter.copier);
    json_object_set_new(result, "path", field_clean_text(exporter.written_path));
    json_object_set_new(result, "bytes", json_integer((json_int_t)exporter.copier.done_bytes));
    return exported ? json_incref(result) : NULL;
}

static void print(const json_t *result)
{
    printf("Wrote %s to %s, %s.\n", format_checkpoint(result).text, text_of(result, "path"),
           format_size(json_object_get(result, "bytes")).text);
}

static bool check_options(const struct invocation *invocation, struct error *error)
{
    if (!invocation->tensorflow && (invocation->prefix || invocation->state_file))
        return fail(error, ERROR_INVALID, "--prefix and --state-file go with --tensorflow");
    return !invocation->best || !invocation->selection.has_id ||
           fail(error, ERROR_INVALID, "give an id or --best, not both");
}

const struct command export_command = {
    .name = "export",
    .usage = "JOB [ID] PATH",
    .summary = "write a checkpoint out as plain files",
    .details = "By default it is the newest backup, or the final state of a job that has finished. "
               "PATH must not exist yet, and may have fields, "
               "as in 'out/ckpt-{epoch}'.",
    .options = {OPTION_USER, OPTION_SERIES, OPTION_BEST, OPTION_TENSORFLOW, OPTION_PREFIX,
                OPTION_STATE_FILE},
    .subject = SUBJECT_JOB_AND_PATH,
    .min_arguments = 2,
    .max_arguments = 3,
    .run = run,
    .print = print,
    .activity = "Exporting",
    .check_options = check_options,
};
