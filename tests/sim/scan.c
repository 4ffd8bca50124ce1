#include "tests/sim/scan.h"

#include "tests/sim/history.h"

#define DISK_BYTES (UINT64_C(1) << 40)

/* A directory does not give the job's name away. */
static void scan_store(const struct disk *disk, struct task *task)
{
    for (size_t i = 0; i < plan.job_count; i++) {
        struct job job;
        if (disk_has_job(disk, i) &&
            job_init_from_key(&job, USER_UID, job_model_at(i)->job.key.text))
            array_append(task->jobs.items, task->jobs.count, job);
    }
}

static void scan_job(const struct disk *disk, size_t job, struct scan *scan)
{
    const Pb__JobIndex *index = disk->indexes[job];
    scan->index_catalog = index ? index->catalog : 0;
    scan->index_sequence = index ? index->record->sequence : 0;
    list_each (struct directory, directory, &disk->directories, link) {
        if (directory->job != job)
            continue;
        struct found_checkpoint found = {.ref = directory->ref,
                                         .touched_ms = directory->touched_ms};
        for (size_t i = 0; scan->with_parts && i < directory->count; i++)
            if (directory->parts[i].state != PART_VANISHED)
                numbers_add(&found.parts, directory->parts[i].number);
        array_append(scan->found, scan->count, found);
    }
    if (scan->count)
        qsort(scan->found, scan->count, sizeof *scan->found, checkpoint_ref_compare);
}

static Pb__Inventory *make_inventory(const struct disk *disk, size_t job)
{
    Pb__Inventory *inventory = message_copy(
        &(Pb__Inventory)MESSAGE(inventory, .uid = USER_UID, .job = job_model_at(job)->job.name,
                                .index = disk->indexes[job]));
    struct scan scan = {.with_parts = true};
    scan_job(disk, job, &scan);
    for (size_t i = 0; i < scan.count; i++) {
        const struct numbers *parts = &scan.found[i].parts;
        uint64_t *bytes = memory_zeroed(parts->count, sizeof *bytes);
        Pb__StoredCheckpoint stored = MESSAGE(
            stored_checkpoint, .commit = disk_find(disk, job, scan.found[i].ref)->manifest,
            .n_parts = parts->count, .parts = parts->items, .n_bytes = parts->count, .bytes = bytes,
            .has_generation = true, .generation = scan.found[i].ref.generation);
        if (parts->count)
            array_append(inventory->checkpoints, inventory->n_checkpoints, message_copy(&stored));
        free(bytes);
    }
    scan_clear(&scan);
    return inventory;
}

static void measure(const struct disk *disk, struct disk_use *use)
{
    use->space = (struct disk_space){DISK_BYTES, DISK_BYTES};
    for (size_t i = 0; i < plan.job_count; i++) {
        uint64_t bytes = 0;
        list_each (struct directory, directory, &disk->directories, link)
            bytes += directory->job == i ? directory->count * PART_BYTES : 0;
        if (bytes)
            array_append(
                use->jobs, use->job_count,
                ((struct job_use){USER_UID, memory_copy_text(job_model_at(i)->job.name), bytes}));
    }
    struct unsaved_use unsaved = {.uid = USER_UID};
    list_each (struct temp_dir, temp_dir, &disk->temp_dirs, link)
        *(temp_dir->taken ? &unsaved.taken_bytes : &unsaved.writing_bytes) += PART_BYTES;
    if (use->scope != WALK_NOTHING)
        array_append(use->unsaved, use->unsaved_count, unsaved);
}

void scan_perform(const struct disk *disk, struct task *task)
{
    if (task->kind == TASK_SCAN_STORE) {
        scan_store(disk, task);
    } else if (task->kind == TASK_SCAN_JOB || task->kind == TASK_ARCHIVE_SCAN_JOB) {
        scan_job(disk, job_model_of(&task->job)->index, &task->scan);
    } else if (task->kind == TASK_MEASURE_DISK) {
        measure(disk, &task->disk);
    } else {
        for (size_t i = 0; i < plan.job_count; i++)
            if (disk_has_job(disk, i))
                array_append(task->inventory.items, task->inventory.count, make_inventory(disk, i));
    }
}
