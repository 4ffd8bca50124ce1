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
