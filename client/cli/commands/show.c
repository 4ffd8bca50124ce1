#include "client/cli/commands/show.h"

#include "client/cli/invocation/requests.h"
#include "client/cli/json/field.h"
#include "client/cli/json/rows.h"
#include "client/cli/views/job_details.h"

/* The one that its safety is about, unless the user has chosen. */
static json_t *choose_checkpoint(const pb_Selection *selection, const json_t *checkpoints,
                                 const json_t *job)
{
    for (size_t i = 0; !selection->include_unusable && i < json_array_size(checkpoints); i++)
        if (number_of(json_array_get(checkpoints, i), "id") == number_of(job, "saved_id"))
            return json_array_get(checkpoints, i);
    return json_array_size(checkpoints) ? rows_last(checkpoints) : json_null();
}

static json_t *list_down_nodes(const json_t *holders, const json_t *nodes)
{
    json_t *down = json_array();
    for (size_t i = 0; i < json_array_size(holders); i++)
        if (!has_text(rows_find(nodes, "name", text_at(holders, i)), "state", "up"))
            json_array_append(down, json_array_get(holders, i));
    return down;
}

static json_t *run(struct invocation *invocation, struct error *error)
{
    json_auto_t *checkpoints = requests_checkpoints(invocation, error);
    json_auto_t *jobs = checkpoints ? requests_job_details(invocation, error) : NULL;
    json_auto_t *nodes = jobs ? requests_nodes(invocation, error) : NULL;
    if (!nodes)
        return NULL;
    json_t *job = json_array_get(jobs, 0);
    if (!job) {
        error_set(error, ERROR_UNAVAILABLE, "the job's record cannot be read");
        return NULL;
    }
    json_t *checkpoint = choose_checkpoint(&invocation->selection, checkpoints, job);
    json_object_set(job, "checkpoint", checkpoint);
    json_object_set_new(job, "down_nodes",
                        list_down_nodes(json_object_get(checkpoint, "nodes"), nodes));
    return json_incref(job);
}

const struct command show_command = {
    .name = "show",
    .usage = "JOB [ID]",
    .summary = "all about a job, and its newest checkpoint or that one",
    .details = "It says how safe the job is, where the copies are, which ranks are in trouble or "
               "awaited, why it last restarted, and what has happened to it lately.",
    .options = {OPTION_USER, OPTION_SERIES, OPTION_ALL},
    .subject = SUBJECT_JOB,
    .min_arguments = 1,
    .max_arguments = 2,
    .run = run,
    .print = job_details_print,
};
