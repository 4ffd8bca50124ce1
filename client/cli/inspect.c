/* The commands that only look. */
#include "client/cli/candidate/candidate.h"
#include "client/cli/command_table.h"
#include "client/cli/json/field.h"
#include "client/cli/json/rows.h"
#include "client/cli/results/result.h"
#include "client/cli/scan/scan.h"

json_t *command_ping(struct invocation *invocation, struct error *error)
{
    (void)error;
    return report_daemon(&invocation->channel->welcome);
}

json_t *inspect_node(struct invocation *invocation, struct error *error)
{
    struct channel *channel = invocation->channel;
    channel_request(channel, pb_Request_status_tag);
    if (!channel_call(channel, pb_Reply_status_tag, error))
        return NULL;
    return report_status(&channel->welcome, &channel->reply.status);
}

static int largest_first(const void *left, const void *right)
{
    json_int_t a = number_of(*(json_t *const *)left, "disk_bytes");
    json_int_t b = number_of(*(json_t *const *)right, "disk_bytes");
    return a == b ? rows_compare_names(left, right) : a > b ? -1 : 1;
}

json_t *command_status(struct invocation *invocation, struct error *error)
{
    json_auto_t *status = inspect_node(invocation, error);
    json_t *users = status ? invocation_ask(invocation, pb_Request_list_usage_tag, error) : NULL;
    if (!users)
        return NULL;
    rows_sort(users, largest_first);
    for (size_t i = 0; i < json_array_size(users); i++)
        rows_sort(json_object_get(json_array_get(users, i), "jobs"), largest_first);
    json_object_set_new(status, "users", users);
    return json_incref(status);
}

json_t *command_jobs(struct invocation *invocation, struct error *error)
{
    json_t *jobs = invocation_ask(invocation, pb_Request_list_jobs_tag, error);
    rows_sort(jobs, rows_compare_names);
    return jobs;
}

json_t *inspect_jobs(struct invocation *invocation, struct error *error)
{
    json_t *jobs = invocation_ask(invocation, pb_Request_describe_jobs_tag, error);
    for (size_t i = 0; i < json_array_size(jobs); i++) {
        json_auto_t *none = json_pack("{s:[], s:[]}", "ranks", "events");
        json_object_update_missing(json_array_get(jobs, i), none);
    }
    rows_sort(jobs, rows_compare_names);
    return jobs;
}

json_t *command_top(struct invocation *invocation, struct error *error)
{
    json_auto_t *node = inspect_node(invocation, error);
    json_t *jobs = node ? inspect_jobs(invocation, error) : NULL;
    if (!jobs)
        return NULL;
    json_object_set_new(node, "jobs", jobs);
    return json_incref(node);
}

json_t *command_ls(struct invocation *invocation, struct error *error)
{
    return invocation_ask(invocation, pb_Request_list_checkpoints_tag, error);
}

json_t *command_nodes(struct invocation *invocation, struct error *error)
{
    json_t *nodes = invocation_ask(invocation, pb_Request_list_nodes_tag, error);
    rows_sort(nodes, rows_compare_names);
    return nodes;
}

/* The one that the verdict is about, unless the user has chosen. */
static json_t *choose_checkpoint(const pb_Selection *selection, const json_t *checkpoints,
                                 const json_t *job)
{
    for (size_t i = 0; !selection->include_unusable && i < json_array_size(checkpoints); i++)
        if (number_of(json_array_get(checkpoints, i), "id") == number_of(job, "saved_id"))
            return json_array_get(checkpoints, i);
    return json_array_size(checkpoints) ? rows_last(checkpoints) : json_null();
}

static json_t *name_those_down(const json_t *holders, const json_t *nodes)
{
    json_t *down = json_array();
    for (size_t i = 0; i < json_array_size(holders); i++)
        if (!has_text(rows_find(nodes, "name", text_at(holders, i)), "state", "up"))
            json_array_append(down, json_array_get(holders, i));
    return down;
}

json_t *command_show(struct invocation *invocation, struct error *error)
{
    json_auto_t *checkpoints = command_ls(invocation, error);
    json_auto_t *jobs = checkpoints ? inspect_jobs(invocation, error) : NULL;
    json_auto_t *nodes = jobs ? command_nodes(invocation, error) : NULL;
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
                        name_those_down(json_object_get(checkpoint, "nodes"), nodes));
    return json_incref(job);
}

json_t *command_verify(struct invocation *invocation, struct error *error)
{
    invocation->selection.has_include_unusable = invocation->selection.include_unusable = true;
    json_t *rows = invocation_ask(invocation, pb_Request_verify_tag, error);
    for (size_t i = 0; i < json_array_size(rows); i++) {
        json_t *row = json_array_get(rows, i);
        if (!json_object_get(row, "problem"))
            json_object_set(row, "problem", json_null());
        json_object_set(row, "ok", json_boolean(json_is_null(json_object_get(row, "problem"))));
    }
    return rows;
}

enum exit_code inspect_judge_verdicts(const json_t *rows)
{
    for (size_t i = 0; i < json_array_size(rows); i++)
        if (json_is_false(json_object_get(json_array_get(rows, i), "ok")))
            return EXIT_DAMAGE;
    return EXIT_OK;
}

json_t *command_ls_directory(struct invocation *invocation, struct error *error)
{
    json_t *candidates = scan_directory(invocation->path, invocation->state_file, error);
    for (size_t i = 0; i < json_array_size(candidates); i++)
        json_array_set_new(candidates, i, candidate_to_result(json_array_get(candidates, i)));
    return candidates;
}
