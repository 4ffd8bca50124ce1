#include "daemon/core/task.h"

const struct found_checkpoint *survey_find(const struct survey *survey, struct checkpoint_ref ref)
{
    if (survey->count == 0)
        return NULL;
    return bsearch(&ref, survey->found, survey->count, sizeof *survey->found,
                   checkpoint_ref_compare);
}

void survey_clear(struct survey *survey)
{
    for (size_t i = 0; i < survey->count; i++)
        numbers_clear(&survey->found[i].parts);
    free(survey->found);
    *survey = (struct survey){0};
}

bool task_uses_archive(const struct task *task)
{
    return task->in_archive || task->kind == TASK_ARCHIVE_PART || task->kind == TASK_UNARCHIVE_PART;
}

bool archive_id_check_use(const struct task *task, struct archive_id found, struct error *error)
{
    if (!found.catalog)
        return fail(error, ERROR_UNAVAILABLE, "the archive is an empty directory; mount it");
    /* A rebuild has to read an archive before it takes it over. */
    if (task->kind == TASK_TAKE_STOCK)
        return true;
    struct archive_id wanted = task->archive;
    bool only_reads = task->kind == TASK_UNARCHIVE_PART || task->kind == TASK_VERIFY_PART;
    return (found.catalog == wanted.catalog &&
            (wanted.label ? found.label == wanted.label : only_reads)) ||
           fail(error, ERROR_UNAVAILABLE, "the archive is not the one that the catalog records");
}

/* Another node may just have begun the same archive. */
bool archive_id_check_claim(const struct task *task, struct archive_id found, struct error *error)
{
    struct archive_id seen = task->archive;
    bool same_owner =
        found.catalog == seen.catalog || (!seen.catalog && found.catalog == task->claim.catalog);
    return (same_owner && (!seen.label || found.label == seen.label)) ||
           fail(error, ERROR_UNAVAILABLE, "another directory has just taken the archive's place");
}

void task_free(struct task *task)
{
    if (task->kind == TASK_TAKE) {
        names_clear(&task->take.main.files);
        names_clear(&task->take.shard.files);
    } else if (task->kind == TASK_SURVEY_STORE) {
        free(task->jobs.items);
    } else if (task->kind == TASK_SURVEY_JOB) {
        survey_clear(&task->survey);
    } else if (task->kind == TASK_MEASURE_DISK) {
        disk_use_clear(&task->disk);
    } else if (task->kind == TASK_TAKE_STOCK) {
        messages_free(task->stock.items, task->stock.count);
    }
    free(task);
}
