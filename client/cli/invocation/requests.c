#include "client/cli/invocation/requests.h"

#include <sys/param.h>

#include "client/cli/json/field.h"
#include "client/cli/json/rows.h"
#include "client/cli/results/node_json.h"
#include "client/cli/results/reply_rows.h"
#include "client/cli/results/report_json.h"
#include "client/cli/terminal/progress.h"
#include "client/cli/terminal/prompt.h"

void requests_on_message(void *owner, const pb_Reply *message)
{
    struct invocation *invocation = owner;
    if (message->which_body == pb_Reply_warning_tag)
        prompt_warn(message->warning.text);
    else if (message->which_body == pb_Reply_progress_tag && message->progress.has_total)
        progress_set(message->progress.done, message->progress.total);
    else
        reply_rows_add(invocation->rows, message);
    progress_tick();
}

json_t *requests_rows(struct invocation *invocation, pb_size_t tag, struct error *error)
{
    json_auto_t *rows = json_array();
    invocation->rows = rows;
    /* The members of a oneof share their storage, so this fills in any Selection. */
    channel_request(invocation->channel, tag)->list_jobs = invocation->selection;
    bool done = channel_call(invocation->channel, pb_Reply_done_tag, error);
    invocation->rows = NULL;
    return done ? json_incref(rows) : NULL;
}

bool requests_change(struct invocation *invocation, pb_size_t tag, struct error *error)
{
    json_auto_t *no_rows = requests_rows(invocation, tag, error);
    return no_rows != NULL;
}

json_t *requests_node_status(struct invocation *invocation, struct error *error)
{
    struct channel *channel = invocation->channel;
    channel_request(channel, pb_Request_status_tag);
    if (!channel_call(channel, pb_Reply_status_tag, error))
        return NULL;
    return node_json_from_status(&channel->welcome, &channel->reply.status);
}

static json_t *sorted_rows(struct invocation *invocation, pb_size_t tag, struct error *error)
{
    json_t *rows = requests_rows(invocation, tag, error);
    rows_sort(rows, rows_compare_names);
    return rows;
}

json_t *requests_nodes(struct invocation *invocation, struct error *error)
{
    return sorted_rows(invocation, pb_Request_list_nodes_tag, error);
}

json_t *requests_jobs(struct invocation *invocation, struct error *error)
{
    return sorted_rows(invocation, pb_Request_list_jobs_tag, error);
}

json_t *requests_job_details(struct invocation *invocation, struct error *error)
{
    json_t *jobs = sorted_rows(invocation, pb_Request_describe_jobs_tag, error);
    for (size_t i = 0; i < json_array_size(jobs); i++) {
        field_get_or_add(json_array_get(jobs, i), "ranks", json_array);
        field_get_or_add(json_array_get(jobs, i), "events", json_array);
    }
    return jobs;
}

json_t *requests_report(struct invocation *invocation, struct error *error)
{
    json_auto_t *jobs = requests_rows(invocation, pb_Request_report_jobs_tag, error);
    if (jobs && invocation->selection.has_job && json_array_size(jobs) == 0) {
        error_set(error, ERROR_INVALID, "there is no job \"%s\"", invocation->selection.job);
        return NULL;
    }
    int64_t kept_since_ms = clock_read_ms(CLOCK_REALTIME) - LIMIT_REPORT_MS;
    return jobs ? report_json_add_up(jobs, MAX(invocation->since_ms, kept_since_ms)) : NULL;
}

json_t *requests_checkpoints(struct invocation *invocation, struct error *error)
{
    return requests_rows(invocation, pb_Request_list_checkpoints_tag, error);
}

json_t *requests_checkpoints_of_any_id(struct invocation *invocation, struct error *error)
{
    bool has_id = invocation->selection.has_id;
    invocation->selection.has_id = false;
    json_t *checkpoints = requests_checkpoints(invocation, error);
    invocation->selection.has_id = has_id;
    return checkpoints;
}

json_t *requests_checkpoint(struct invocation *invocation, struct error *error)
{
    invocation_include_unusable(invocation);
    json_auto_t *rows = requests_checkpoints(invocation, error);
    return json_incref(json_array_get(rows, 0));
}
