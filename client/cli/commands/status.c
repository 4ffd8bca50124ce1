#include "client/cli/commands/status.h"

#include "client/cli/invocation/requests.h"
#include "client/cli/json/field.h"
#include "client/cli/json/rows.h"
#include "client/cli/results/user_json.h"
#include "client/cli/views/node_view.h"

static int largest_first(const void *left, const void *right)
{
    json_int_t a = number_of(*(json_t *const *)left, "disk_bytes");
    json_int_t b = number_of(*(json_t *const *)right, "disk_bytes");
    return a == b ? rows_compare_names(left, right) : a > b ? -1 : 1;
}

static json_t *run(struct invocation *invocation, struct error *error)
{
    json_auto_t *status = requests_node_status(invocation, error);
    pb_size_t tag =
        invocation->whole_cluster ? pb_Request_list_cluster_usage_tag : pb_Request_list_usage_tag;
    json_auto_t *rows = status ? requests_rows(invocation, tag, error) : NULL;
    if (!rows)
        return NULL;
    json_t *users = invocation->whole_cluster ? user_json_add_up(rows) : json_incref(rows);
    rows_sort(users, largest_first);
    for (size_t i = 0; i < json_array_size(users); i++)
        rows_sort(json_object_get(json_array_get(users, i), "jobs"), largest_first);
    json_object_set_new(status, "users", users);
    return json_incref(status);
}

const struct command status_command = {
    .name = "status",
    .usage = "",
    .summary = "this node, and what fills its disk and memory",
    .details = "It lists what each user and job has on this node, the largest first, beside the "
               "quotas. With --cluster, it adds that up over all nodes. Users see only their own.",
    .options = {OPTION_USER, OPTION_CLUSTER},
    .run = run,
    .print = node_view_print,
};
