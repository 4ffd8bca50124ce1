#include "client/lib/job/series.h"

#include <stdlib.h>

#include "common/scope.h"
#include "common/text.h"

struct series *series_find(const epochd_job *job, const char *name)
{
    for (size_t i = 0; i < job->series_count; i++)
        if (!name || strcmp(job->series[i]->name, name) == 0)
            return job->series[i];
    return NULL;
}

struct series *series_open(epochd_job *job, const char *name, struct error *error)
{
    struct series *series = series_find(job, name);
    if (series || !rules_check_series_name(name, error) ||
        !rules_check_count(job->series_count + 1, LIMIT_SERIES, "series in a job", error))
        return series;
    series = calloc(1, sizeof *series);
    if (!series) {
        (void)fail_memory(error);
        return NULL;
    }
    SET_TEXT(series->name, name);
    series->saved_epoch = -1;
    series->reached = (epochd_position){EPOCHD_UNSET, EPOCHD_UNSET};
    cadence_init(&series->cadence);
    return job->series[job->series_count++] = series;
}

static void resume_after(struct series *series, const pb_Position *saved)
{
    series->saved_epoch = saved ? saved->epoch : -1;
    series->reached = saved ? position_show(saved) : (epochd_position){EPOCHD_UNSET, EPOCHD_UNSET};
    if (!saved)
        series->resume_at = (epochd_position){0, 0};
    else if (saved->has_step)
        series->resume_at = (epochd_position){saved->epoch, saved->step + 1};
    else
        series->resume_at = (epochd_position){saved->epoch + 1, 0};
}

bool series_learn(epochd_job *job, const pb_Joined *joined, struct error *error)
{
    struct series *backup = series_open(job, BACKUP_SERIES, error);
    for (size_t i = 0; backup && i < joined->series_count; i++) {
        const pb_KnownSeries *known = &joined->series[i];
        struct series *series = series_open(job, known->name, error);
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
    if (!policy->keep_was_given || job->keep == EPOCHD_KEEP_ALL ||
        (policy->keep != EPOCHD_KEEP_ALL && job->keep > policy->keep))
        policy->keep = job->keep;
    return true;
}

void series_free_all(epochd_job *job)
{
    while (job->series_count) {
        struct series *series = job->series[--job->series_count];
        signals_release(&series->stop_signals);
        free(series);
    }
}

void series_restart(epochd_job *job, struct series *series, const pb_Checkpoint *saved)
{
    resume_after(series, saved ? &saved->position : NULL);
    series->cadence.saved = series->reached;
    for (size_t i = 0; i < job->series_count; i++) {
        cadence_forget_place(&job->series[i]->cadence);
        job->series[i]->count.is_resumed = true;
    }
    series->count = (struct step_count){0};
    if (saved)
        step_count_resume(&series->count, &saved->position, saved->steps);
    series->cadence.count = series->count;
}

static bool check_counts(const epochd_policy *given, struct error *error)
{
    const struct {
        const char *name;
        int64_t value;
    } counts[] = {
        {"keep", given->keep == EPOCHD_UNSET ? 0 : given->keep},
        {"keep_best", given->keep_best},
        {"keep_every_epochs", given->keep_every_epochs},
        {"keep_every_steps", given->keep_every_steps},
        {"every_epochs", given->every_epochs},
        {"every_steps", given->every_steps},
        {"set_aside_after", given->set_aside_after},
    };
    for (size_t i = 0; i < COUNT_OF(counts); i++)
        if (counts[i].value < 0 || counts[i].value > UINT32_MAX)
            return fail(error, ERROR_INVALID, "%s is %jd; it must be from 1 to %u", counts[i].name,
                        (intmax_t)counts[i].value, UINT32_MAX);
    return true;
}

static bool to_ms(double seconds, const char *what, int64_t *ms, struct error *error)
{
    if (seconds != 0 && !(seconds >= 0.001 && seconds <= LIMIT_TIMEOUT_SECONDS))
        return fail(error, ERROR_INVALID, "%s must be from a millisecond to a year", what);
    *ms = (int64_t)(seconds * 1000);
    return true;
}

/* A mode is never guessed: the wrong one would keep the worst. */
static bool check_best(const epochd_policy *given, struct error *error)
{
    if (!given->metric && !given->keep_best && !given->mode)
        return true;
    if (!given->metric || (given->mode != EPOCHD_MIN && given->mode != EPOCHD_MAX))
        return fail(error, ERROR_INVALID,
                    "to tell which is the best, give both a metric and a mode, min or max");
    return rules_check_metric_name(given->metric, error);
}

static bool set_policy(const epochd_job *job, struct series *series, const epochd_policy *options,
                       struct error *error)
{
    epochd_policy given = EPOCHD_POLICY_INIT;
    if (!api_read_options(&given, sizeof given, options, error) || !check_counts(&given, error) ||
        !check_best(&given, error))
        return false;
    if (!(given.overhead >= 0 && given.overhead < 1))
        return fail(error, ERROR_INVALID,
                    "overhead is %g; give a share of the time, such as 0.01 for one per cent",
                    given.overhead);
    pb_Policy policy = {.keep = (uint32_t)given.keep,
                        .keep_was_given = given.keep != EPOCHD_UNSET,
                        .keep_best = (uint32_t)given.keep_best,
                        .maximize = given.mode == EPOCHD_MAX,
                        .keep_every_epochs = given.keep_every_epochs,
                        .keep_every_steps = given.keep_every_steps,
                        .set_aside_after = (uint32_t)given.set_aside_after,
                        .every_epochs = given.every_epochs,
                        .every_steps = given.every_steps,
                        .overhead = given.overhead};
    if (!to_ms(given.keep_every_hours * 3600, "keep_every_hours", &policy.keep_every_ms, error) ||
        !to_ms(given.every_seconds, "every_seconds", &policy.every_ms, error))
        return false;
    SET_TEXT(policy.metric, given.metric ? given.metric : "");
    bool picks = policy.keep_best || policy.keep_every_epochs || policy.keep_every_steps ||
                 policy.keep_every_ms;
    if (given.keep == EPOCHD_UNSET)
        policy.keep = series == job->series[0] ? job->keep : picks ? 1 : EPOCHD_KEEP_ALL;
    series->policy = policy;
    return true;
}

epochd_status epochd_series(epochd_job *job, const char *series, const epochd_policy *policy)
{
    struct error *error = api_error();
    if (!job_enter(job, error))
        return api_status(false);
    struct series *opened = series_open(job, series, error);
    return job_exit(job, opened && (!policy || set_policy(job, opened, policy, error)));
}
