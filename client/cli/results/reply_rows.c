#include "client/cli/results/reply_rows.h"

#include "client/cli/json/field.h"
#include "client/cli/json/rows.h"
#include "client/cli/results/checkpoint_json.h"
#include "client/cli/results/job_json.h"
#include "client/cli/results/node_json.h"
#include "client/cli/results/report_json.h"
#include "client/cli/results/user_json.h"

/* A checkpoint that many nodes hold comes in several rows. */
static void add_checkpoint(json_t *checkpoints, const pb_CheckpointRow *row)
{
    json_t *last = rows_last(checkpoints);
    if (!last || (uint64_t)number_of(last, "id") != row->checkpoint.id) {
        last = checkpoint_json_from_row(row);
        if (json_array_append_new(checkpoints, last) < 0)
            return;
    }
    for (size_t i = 0; i < row->nodes_count; i++)
        json_array_append_new(json_object_get(last, "nodes"), json_string(row->nodes[i]));
}

static void add_to_last(json_t *rows, const char *key, json_t *item)
{
    json_array_append_new(field_get_or_add(rows_last(rows), key, json_array), item);
}

void reply_rows_add(json_t *rows, const pb_Reply *reply)
{
    switch (reply->which_body) {
    case pb_Reply_job_row_tag:
        json_array_append_new(rows, job_json_from_row(&reply->job_row));
        break;
    case pb_Reply_rank_row_tag:
        add_to_last(rows, "ranks", job_json_from_rank(&reply->rank_row));
        break;
    case pb_Reply_event_row_tag:
        add_to_last(rows, "events", job_json_from_event(&reply->event_row));
        break;
    case pb_Reply_launch_cost_tag:
        add_to_last(rows, "costs", report_json_from_cost(&reply->launch_cost));
        break;
    case pb_Reply_checkpoint_row_tag:
        add_checkpoint(rows, &reply->checkpoint_row);
        break;
    case pb_Reply_node_row_tag:
        json_array_append_new(rows, node_json_from_row(&reply->node_row));
        break;
    case pb_Reply_usage_row_tag:
        if (reply->usage_row.has_job)
            add_to_last(rows, "jobs", user_json_from_usage(&reply->usage_row));
        else
            json_array_append_new(rows, user_json_from_usage(&reply->usage_row));
        break;
    default:
        break;
    }
}
