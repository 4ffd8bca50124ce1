#include "client/lib/job/series.h"

#include <stdlib.h>

#include "common/text.h"

struct series *series_find(const struct series_list *list, const char *name)
{
    for (size_t i = 0; i < list->count; i++)
        if (!name || strcmp(list->items[i]->name, name) == 0)
            return list->items[i];
    return NULL;
}

struct series *series_open(struct series_list *list, const char *name, struct error *error)
{
    struct series *series = series_find(list, name);
    if (series || !rules_check_series_name(name, error) ||
        !rules_check_count(list->count + 1, LIMIT_SERIES, "series in a job", error))
        return series;
    series = calloc(1, sizeof *series);
    if (!series) {
        (void)fail_memory(error);
        return NULL;
    }
    SET_TEXT(series->name, name);
    series->saved_epoch = -1;
    series->reached = (epochd_position){EPOCHD_UNSET, EPOCHD_UNSET};
    schedule_init(&series->schedule);
    return list->items[list->count++] = series;
}

static void resume_after(struct series *series, const pb_Position *saved)
{
    series->saved_epoch = saved ? saved->epoch : -1;
    series->reached =
        saved ? position_from_wire(saved) : (epochd_position){EPOCHD_UNSET, EPOCHD_UNSET};
    if (!saved)
        series->resume_at = (epochd_position){0, 0};
    else if (saved->has_step)
        series->resume_at = (epochd_position){saved->epoch, saved->step + 1};
    else
        series->resume_at = (epochd_position){saved->epoch + 1, 0};
}

bool series_load_known(struct series_list *list, const pb_Joined *joined, uint32_t keep,
                       struct error *error)
{
    struct series *backup = series_open(list, BACKUP_SERIES, error);
    for (size_t i = 0; backup && i < joined->series_count; i++) {
        const pb_KnownSeries *known = &joined->series[i];
        struct series *series = series_open(list, known->name, error);
        if (!series)
            return false;
        series->policy = known->policy;
        resume_after(series, known->has_newest ? &known->newest : NULL);
        if (known->has_newest)
            step_count_resume(&series->count, &known->newest, known->steps);
    }
    if (!backup)
        return false;
    /* The join always has a number, if only its default, which must not undo a larger one. */
    pb_Policy *policy = &backup->policy;
    if (!policy->keep_was_given || keep == EPOCHD_KEEP_ALL ||
        (policy->keep != EPOCHD_KEEP_ALL && keep > policy->keep))
        policy->keep = keep;
    return true;
}

void series_free_all(struct series_list *list)
{
    while (list->count) {
        struct series *series = list->items[--list->count];
        signals_release(&series->stop_signals);
        free(series);
    }
}

void series_rewind(struct series_list *list, struct series *series, const pb_Checkpoint *saved)
{
    resume_after(series, saved ? &saved->position : NULL);
    series->schedule.last_saved = series->reached;
    series->is_last_lost = false;
    for (size_t i = 0; i < list->count; i++) {
        schedule_reset_position(&list->items[i]->schedule);
        list->items[i]->count.is_resumed = true;
    }
    series->count = (struct step_count){0};
    if (saved)
        step_count_resume(&series->count, &saved->position, saved->steps);
    series->schedule.count = series->count;
}
