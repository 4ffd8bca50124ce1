#include "common/rules.h"

#include <inttypes.h>

#include "common/text.h"
#include "proto/protocol.h"

bool rules_check_text(const char *text, size_t limit_bytes, const char *what, struct error *error)
{
    if (strlen(text) > limit_bytes)
        return fail(error, ERROR_INVALID, "%s is %zu bytes long; the limit is %zu", what,
                    strlen(text), limit_bytes);
    if (!text_is_utf8(text))
        return fail(error, ERROR_INVALID, "%s is not valid UTF-8", what);
    const char *control = text_find_control(text);
    if (control)
        return fail(error, ERROR_INVALID,
                    "%s has a control character at byte %td; use printable text", what,
                    control - text);
    return true;
}

bool rules_check_name(const char *text, size_t limit_bytes, const char *what, struct error *error)
{
    if (!text || !*text)
        return fail(error, ERROR_INVALID, "%s is empty; give one", what);
    return rules_check_text(text, limit_bytes, what, error);
}

bool rules_check_job_name(const char *name, struct error *error)
{
    return rules_check_name(name, LIMIT_JOB_NAME_BYTES, "the job name", error);
}

bool rules_check_series_name(const char *name, struct error *error)
{
    return rules_check_name(name, LIMIT_NAME_BYTES, "the series' name", error);
}

bool rules_check_saved_series(const char *name, struct error *error)
{
    if (strcmp(name, PINNED_SERIES) == 0 || strcmp(name, FINAL_SERIES) == 0)
        return fail(error, ERROR_INVALID, "the series \"%s\" is for %s; save to another", name,
                    strcmp(name, PINNED_SERIES) == 0 ? "pinned backups" : "final states");
    return rules_check_series_name(name, error);
}

bool rules_check_launch(const char *fingerprint, const char *launch_id, struct error *error)
{
    return rules_check_text(fingerprint, LIMIT_TOKEN_BYTES, "the fingerprint", error) &&
           rules_check_text(launch_id, LIMIT_TOKEN_BYTES, "the launch id", error);
}

bool rules_check_rank(int64_t rank, int64_t world_size, struct error *error)
{
    if (world_size < 1 || world_size > LIMIT_WORLD_SIZE)
        return fail(error, ERROR_INVALID, "the world size is %" PRId64 "; it must be from 1 to %d",
                    world_size, LIMIT_WORLD_SIZE);
    if (rank < 0 || rank >= world_size)
        return fail(error, ERROR_INVALID,
                    "the rank is %" PRId64 "; with a world size of %" PRId64
                    " it must be from 0 to %" PRId64,
                    rank, world_size, world_size - 1);
    return true;
}

/* The position after this one must be a number too. */
static bool check_counter(int64_t value, const char *what, struct error *error)
{
    if (value < 0)
        return fail(error, ERROR_INVALID, "the %s is %" PRId64 "; count it from 0, never negative",
                    what, value);
    if (value == INT64_MAX)
        return fail(error, ERROR_INVALID, "the %s must be less than %" PRId64, what, value);
    return true;
}

bool rules_check_position(int64_t epoch, bool has_step, int64_t step, struct error *error)
{
    return check_counter(epoch, "epoch", error) &&
           (!has_step || check_counter(step, "step", error));
}

bool rules_check_alone(bool alone, uint32_t rank, struct error *error)
{
    if (alone && rank != 0)
        return fail(error, ERROR_INVALID,
                    "rank %" PRIu32 " cannot save alone; make that call on the chief only", rank);
    return true;
}

bool rules_check_count(uint64_t count, uint64_t limit, const char *what, struct error *error)
{
    if (count > limit)
        return fail(error, ERROR_INVALID, "%" PRIu64 " %s are too many; the limit is %" PRIu64,
                    count, what, limit);
    return true;
}

bool rules_check_metric_name(const char *name, struct error *error)
{
    return rules_check_name(name, LIMIT_NAME_BYTES, "a metric's name", error);
}
