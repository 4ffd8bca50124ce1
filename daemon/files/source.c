#include "daemon/files/source.h"

#include <stdlib.h>

#include "common/error.h"
#include "daemon/files/manifest.h"
#include "daemon/model/layout.h"
#include "daemon/model/message.h"
#include "daemon/model/task.h"

bool part_source_unseal(struct part_source *source, const struct task *task, struct error *error)
{
    struct layout_name name = layout_manifest(task->part.number);
    const Pb__Manifest *manifest = source->manifest =
        manifest_unseal(source->sealed_manifest, error);
    if (!manifest)
        return fail(error, error->code, "cannot use %s: %s", name.text, error->text);
    const Pb__Checkpoint *wanted = task->part.commit->checkpoint;
    bool is_in_place =
        manifest_is_of(manifest, &task->job, checkpoint_ref_of(wanted), task->part.number);
    /* A rebuild that finds no manifest records no time, and cannot say which parts there are. */
    if (is_in_place && !wanted->created_ms && task_uses_archive(task))
        return fail(
            error, ERROR_UNAVAILABLE,
            "the last rebuild did not find it, and it is there now; run `epochctl rebuild` again");
    if (!is_in_place || manifest->commit->checkpoint->created_ms != wanted->created_ms)
        return fail(error, ERROR_LOST, "%s belongs to another part or checkpoint", name.text);
    return true;
}

void part_source_clear(struct part_source *source)
{
    free(source->sealed_manifest.data);
    message_free(source->manifest);
}
