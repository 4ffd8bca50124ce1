#include "daemon/files/inventory.h"

#include <stdlib.h>

#include "common/error.h"
#include "common/rules.h"
#include "daemon/base/memory.h"
#include "daemon/files/manifest.h"
#include "daemon/model/layout.h"
#include "daemon/model/message.h"
#include "daemon/model/task.h"
#include "proto/limits.h"

void inventory_add_jobs(uint32_t uid, const struct names *keys, struct job **jobs, size_t *count)
{
    for (size_t i = 0; i < keys->count; i++) {
        struct job job;
        if (job_init_from_key(&job, uid, keys->items[i]))
            array_append(*jobs, *count, job);
    }
}

size_t inventory_sort_jobs(struct job *jobs, size_t count)
{
    if (count)
        qsort(jobs, count, sizeof *jobs, job_compare);
    size_t distinct = 0;
    for (size_t i = 0; i < count; i++)
        if (i == 0 || !job_equal(&jobs[i], &jobs[distinct - 1]))
            jobs[distinct++] = jobs[i];
    return distinct;
}

Pb__Inventory *inventory_begin(const struct job *job, Pb__JobIndex *index)
{
    Pb__Inventory *inventory = message_copy(&(Pb__Inventory)MESSAGE(
        inventory, .uid = job->uid, .job = index ? index->record->name : ""));
    inventory->index = index;
    return inventory;
}

/* A user may own their directory, and what they put in it must not pass for another's. */
static bool is_in_its_place(const Pb__Manifest *manifest, const struct job *job,
                            struct checkpoint_ref ref, uint32_t part)
{
    const Pb__Checkpoint *checkpoint = manifest->commit->checkpoint;
    return manifest_is_of(manifest, job, ref, part) && part <= checkpoint->world_size &&
           rules_check_series_name(checkpoint->series, &(struct error){0}) &&
           protobuf_c_message_get_packed_size(&manifest->commit->base) <= LIMIT_FRAME_BYTES;
}

static void add_part(Pb__Inventory *inventory, Pb__StoredCheckpoint **stored, uint32_t generation,
                     const Pb__Manifest *manifest)
{
    if (!*stored) {
        *stored = message_copy(&(Pb__StoredCheckpoint)MESSAGE(
            stored_checkpoint, .commit = manifest->commit, .has_generation = generation > 0,
            .generation = generation));
        array_append(inventory->checkpoints, inventory->n_checkpoints, *stored);
    }
    if (!*inventory->job) {
        free(inventory->job);
        inventory->job = memory_copy_text(manifest->job);
    }
    array_append((*stored)->parts, (*stored)->n_parts, manifest->part);
    array_append((*stored)->bytes, (*stored)->n_bytes, manifest_bytes(manifest));
}

bool inventory_add_part(Pb__Inventory *inventory, Pb__StoredCheckpoint **stored,
                        const struct job *job, struct checkpoint_ref ref, uint32_t part,
                        struct blob sealed_manifest, struct error *error)
{
    Pb__Manifest *manifest = manifest_unseal(sealed_manifest, error);
    if (!manifest)
        return error->code == ERROR_LOST ||
               fail(error, error->code, "cannot use a manifest of %s: %s", job->key.text,
                    error->text);
    if (is_in_its_place(manifest, job, ref, part))
        add_part(inventory, stored, ref.generation, manifest);
    message_free(manifest);
    return true;
}

void inventory_finish(Pb__Inventory *inventory, struct task *task)
{
    if (*inventory->job)
        array_append(task->inventory.items, task->inventory.count, inventory);
    else
        message_free(inventory);
}
