/* Giving a series its policy: what to keep, and when to save. */
#include "client/lib/job/job.h"
#include "common/scope.h"
#include "common/text.h"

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
        !to_ms(given.every_seconds, "every_seconds", &policy.every_ms, error) ||
        !to_ms(given.flush_seconds, "flush_seconds", &policy.flush_ms, error))
        return false;
    policy.has_flush_ms = policy.flush_ms != 0;
    SET_TEXT(policy.metric, given.metric ? given.metric : "");
    bool has_keep_rule = policy.keep_best || policy.keep_every_epochs || policy.keep_every_steps ||
                         policy.keep_every_ms;
    if (given.keep == EPOCHD_UNSET)
        policy.keep = series == series_backup(&job->series) ? job->keep
                      : has_keep_rule                       ? 1
                                                            : EPOCHD_KEEP_ALL;
    series->policy = policy;
    return true;
}

epochd_status epochd_series(epochd_job *job, const char *series, const epochd_policy *policy)
{
    struct error *error = api_error();
    if (!job_lock(job, error))
        return api_status(false);
    struct series *opened = series_open(&job->series, series, error);
    return job_unlock(job, opened && (!policy || set_policy(job, opened, policy, error)));
}
