#include "tests/sim/survey.h"

#include "tests/sim/history.h"

#define DISK_BYTES (UINT64_C(1) << 40)

/* A directory does not give the job's name away. */
static void survey_store(const struct disk *disk, struct task *task)
{
    for (size_t i = 0; i < plan.job_count; i++) {
        struct job job;
        if (disk_has_job(disk, i) && job_init_from_key(&job, USER_UID, story_at(i)->job.key.text))
            array_append(task->jobs.items, task->jobs.count, job);
    }
}

static void survey_job(const struct disk *disk, size_t job, struct survey *survey)
{
    const Pb__Mark *mark = disk->marks[job];
    survey->marked_catalog = mark ? mark->catalog : 0;
    survey->marked_sequence = mark ? mark->record->sequence : 0;
    list_each (struct directory, directory, &disk->directories, link) {
        if (directory->job != job)
            continue;
        struct found_checkpoint found = {.ref = directory->ref,
                                         .touched_ms = directory->touched_ms};
        for (size_t i = 0; survey->with_parts && i < directory->count; i++)
            if (directory->parts[i].state != PART_VANISHED)
                numbers_add(&found.parts, directory->parts[i].number);
        array_append(survey->found, survey->count, found);
    }
    if (survey->count)
        qsort(survey->found, survey->count, sizeof *survey->found, checkpoint_ref_compare);
}

static Pb__Inventory *take_stock(const struct disk *disk, size_t job)
{
    Pb__Inventory *inventory = message_copy(&(Pb__Inventory)MESSAGE(
        inventory, .uid = USER_UID, .job = story_at(job)->job.name, .mark = disk->marks[job]));
    struct survey survey = {.with_parts = true};
    survey_job(disk, job, &survey);
    for (size_t i = 0; i < survey.count; i++) {
        const struct numbers *parts = &survey.found[i].parts;
        uint64_t *bytes = memory_zeroed(parts->count, sizeof *bytes);
        Pb__Stock stock =
            MESSAGE(stock, .commit = disk_find(disk, job, survey.found[i].ref)->manifest,
                    .n_parts = parts->count, .parts = parts->items, .n_bytes = parts->count,
                    .bytes = bytes, .has_edition = true, .edition = survey.found[i].ref.edition);
        if (parts->count)
            array_append(inventory->stocks, inventory->n_stocks, message_copy(&stock));
        free(bytes);
    }
    survey_clear(&survey);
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
                ((struct job_use){USER_UID, memory_copy_text(story_at(i)->job.name), bytes}));
    }
    struct unsaved_use unsaved = {.uid = USER_UID};
    list_each (struct scrap, scrap, &disk->scraps, link)
        *(scrap->taken ? &unsaved.taken_bytes : &unsaved.writing_bytes) += PART_BYTES;
    if (use->scope != WALK_NOTHING)
        array_append(use->unsaved, use->unsaved_count, unsaved);
}

void survey_perform(const struct disk *disk, struct task *task)
{
    if (task->kind == TASK_SURVEY_STORE) {
        survey_store(disk, task);
    } else if (task->kind == TASK_SURVEY_JOB) {
        survey_job(disk, story_of(&task->job)->index, &task->survey);
    } else if (task->kind == TASK_MEASURE_DISK) {
        measure(disk, &task->disk);
    } else {
        for (size_t i = 0; i < plan.job_count; i++)
            if (disk_has_job(disk, i))
                array_append(task->stock.items, task->stock.count, take_stock(disk, i));
    }
}
