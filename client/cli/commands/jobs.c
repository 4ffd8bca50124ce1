#include "client/cli/commands/jobs.h"

#include <limits.h>

#include "client/cli/invocation/requests.h"
#include "client/cli/json/field.h"
#include "client/cli/results/job_filter.h"
#include "client/cli/terminal/prompt.h"
#include "client/cli/views/job_health.h"
#include "client/cli/views/job_table.h"

static bool is_wanted(const struct invocation *invocation, const json_t *job)
{
    const char *safeties = invocation->safeties;
    bool is_named = invocation->name_count == 0;
    for (int i = 0; i < invocation->name_count; i++)
        is_named |= job_filter_matches(invocation->names[i], job);
    return is_named &&
           (!invocation->states || job_filter_lists(invocation->states, text_of(job, "state"))) &&
           (!safeties || job_filter_lists(safeties, text_of(job, "safety")) ||
            (job_filter_lists(safeties, "trouble") && job_health_needs_attention(job)));
}

static json_t *run(struct invocation *invocation, struct error *error)
{
    json_auto_t *jobs = requests_jobs(invocation, error);
    if (!jobs)
        return NULL;
    bool hides_old = !invocation->selection.include_unusable && !invocation->name_count &&
                     !invocation->states && !invocation->safeties;
    json_t *chosen = json_array();
    int64_t hidden = 0;
    for (size_t i = 0; i < json_array_size(jobs); i++) {
        json_t *job = json_array_get(jobs, i);
        if (hides_old && job_filter_finished_long_ago(job))
            hidden++;
        else if (is_wanted(invocation, job))
            json_array_append(chosen, job);
    }
    if (hidden)
        prompt_say("--all also lists %s that finished over a week ago",
                   cell_of_count(hidden, "job").text);
    return chosen;
}

const struct command jobs_command = {
    .name = "jobs",
    .usage = "[PATTERN]...",
    .summary = "list jobs, and how safe each is",
    .details = "A pattern is as the shell's, such as 'sweep-*'. SAFETY is how safe a job's newest "
               "checkpoint is, which `epochctl show` explains. RANKS are those connected, of all. "
               "COPIES are those on nodes that are up, and if too few, how many are wanted. NOTE "
               "has stalled and missing ranks, and whom the others wait for.",
    .options = {OPTION_USER, OPTION_STATE, OPTION_SAFETY, OPTION_ALL},
    .subject = SUBJECT_PATTERNS,
    .max_arguments = INT_MAX,
    .run = run,
    .print = job_table_print,
};
