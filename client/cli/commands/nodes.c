#include "client/cli/commands/nodes.h"

#include "client/cli/invocation/requests.h"
#include "client/cli/terminal/table.h"
#include "client/cli/views/format.h"

static void print(const json_t *nodes)
{
    static const struct column columns[] = {
        {"NODE", "name", format_plain},
        {"STATE", "state", format_state},
        {"ADDRESS", "address", format_plain},
        {"DOMAIN", "domain", format_plain, COLUMN_OPTIONAL},
        {"PARTS", "parts", format_plain, COLUMN_RIGHT},
        {"DRAINING", "draining", format_plain, COLUMN_OPTIONAL},
        {"AWAITS REBUILD", "awaits_rebuild", format_plain, COLUMN_OPTIONAL},
        {"IN MEMORY", "volatile", format_plain, COLUMN_OPTIONAL},
        {"PROBLEM", "problem", format_plain, COLUMN_OPTIONAL | COLUMN_NOTE},
        {"ARCHIVE PROBLEM", "archive_problem", format_plain, COLUMN_OPTIONAL | COLUMN_NOTE},
        {NULL},
    };
    table_print(columns, nodes, "No nodes.");
}

const struct command nodes_command = {
    .name = "nodes",
    .usage = "",
    .summary = "list the nodes of the cluster",
    .details = "It says which are up, and how many parts of checkpoints each holds.",
    .run = requests_nodes,
    .print = print,
};
