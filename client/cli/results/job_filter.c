#include "client/cli/results/job_filter.h"

#include <fnmatch.h>

#include "client/cli/json/field.h"
#include "client/cli/json/timestamp.h"
#include "client/cli/results/safety.h"
#include "common/text.h"

#define SEPARATORS ", "
#define STATES "starting, running, stopped, finished, unknown"

enum {
    LONG_AGO_SECONDS = 7 * 24 * 3600
};

bool job_filter_is_pattern(const char *word)
{
    return strpbrk(word, "*?[") != NULL;
}

bool job_filter_matches(const char *word, const json_t *job)
{
    return has_text(job, "name", word) ||
           (job_filter_is_pattern(word) && fnmatch(word, text_of(job, "name"), 0) == 0);
}

bool job_filter_lists(const char *list, const char *word)
{
    for (const char *at = list; *(at += strspn(at, SEPARATORS)); at += strcspn(at, SEPARATORS))
        if (text_after(word, at) == at + strcspn(at, SEPARATORS))
            return true;
    return false;
}

static bool check_words(const char *list, const char *known, struct error *error)
{
    const char *at = list + strspn(list, SEPARATORS);
    do {
        char word[LIMIT_NAME_BYTES];
        text_format(word, sizeof word, "%.*s", (int)strcspn(at, SEPARATORS), at);
        if (!job_filter_lists(known, word))
            return fail(error, ERROR_INVALID, "\"%s\" is not one of %s", word, known);
        at += strcspn(at, SEPARATORS);
    } while (*(at += strspn(at, SEPARATORS)));
    return true;
}

bool job_filter_check_states(const char *list, struct error *error)
{
    return check_words(list, STATES, error);
}

bool job_filter_check_safeties(const char *list, struct error *error)
{
    char known[LIMIT_TEXT_BYTES] = "trouble";
    for (enum safety safety = SAFETY_FINISHED; safety <= SAFETY_SAFE; safety++)
        text_append(known, sizeof known, ", %s", safety_name(safety));
    return check_words(list, known, error);
}

bool job_filter_finished_long_ago(const json_t *job)
{
    return has_text(job, "state", "finished") && safety_of_job(job) == SAFETY_FINISHED &&
           has_value(job, "last_active") &&
           timestamp_now() - timestamp_parse(json_object_get(job, "last_active")) >
               LONG_AGO_SECONDS;
}
