#include "client/cli/commands/nodes.h"

#include "client/cli/invocation/requests.h"
#include "client/cli/json/field.h"
#include "client/cli/terminal/table.h"
#include "client/cli/views/format.h"

static struct cell format_node_state(const json_t *node)
{
    struct cell cell = format_state(json_object_get(node, "state"));
    if (has_value(node, "down_since"))
        cell_append(&cell, " since %s", format_age(json_object_get(node, "down_since")).text);
    if (is_true(node, "draining"))
        cell_append(&cell, ", draining");
    return cell;
}

static struct cell format_failures(const json_t *count)
{
    return cell_of(json_integer_value(count) ? STYLE_WARNING : STYLE_PLAIN, "%lld",
                   json_integer_value(count));
}

static struct cell format_notes(const json_t *node)
{
    struct cell cell = cell_empty();
    if (is_true(node, "hosts_catalog"))
        cell = cell_of(STYLE_PLAIN, "hosts the catalog");
    if (is_true(node, "volatile"))
        cell_join(&cell, "; ", cell_of(STYLE_WARNING, "stores in memory"));
    if (is_true(node, "awaits_rebuild"))
        cell_join(&cell, "; ", cell_of(STYLE_BAD, "waits for the catalog to be rebuilt"));
    cell_join(&cell, "; ", cell_of(STYLE_BAD, "%s", text_of(node, "problem")));
    cell_join(&cell, "; ", cell_of(STYLE_BAD, "%s", text_of(node, "archive_problem")));
    return cell;
}

/* Until the first change, the column would say nothing. */
static const char *key_of_keys(const json_t *nodes)
{
    for (size_t i = 0; i < json_array_size(nodes); i++)
        if (has_value(json_array_get(nodes, i), "keys") &&
            !has_text(json_array_get(nodes, i), "keys", "1"))
            return "keys";
    return "";
}

static void print(const json_t *nodes)
{
    const struct column columns[] = {
        {"NODE", "name", format_plain},
        {"STATE", NULL, format_node_state},
        {"VERSION", "version", format_plain},
        {"STORED", "stored_bytes", format_size, COLUMN_RIGHT},
        {"FREE", "disk_free_bytes", format_size, COLUMN_RIGHT},
        {"FAILURES", "failures", format_failures, COLUMN_RIGHT},
        {"REPEATED", "repeated_failures", format_if_any, COLUMN_RIGHT | COLUMN_OPTIONAL},
        {"ADDRESS", "address", format_plain, COLUMN_OPTIONAL, 2},
        {"DOMAIN", "domain", format_plain, COLUMN_OPTIONAL, 1},
        {"KEY", key_of_keys(nodes), format_plain, COLUMN_OPTIONAL},
        {"NOTE", NULL, format_notes, COLUMN_OPTIONAL | COLUMN_NOTE},
        {NULL},
    };
    table_print(columns, nodes, "No nodes.");
}

const struct command nodes_command = {
    .name = "nodes",
    .usage = "",
    .summary = "list the nodes of the cluster",
    .details = "It says which are up, what each stores and has free, and how many launches have "
               "failed on it in the last 30 days. `epochctl report` says what those cost.",
    .run = requests_nodes,
    .print = print,
};
