#include "client/cli/views/checkpoint_view.h"

#include "client/cli/json/field.h"
#include "client/cli/terminal/table.h"
#include "client/cli/views/format.h"

static struct cell format_nodes(const json_t *checkpoint)
{
    const json_t *nodes = json_object_get(checkpoint, "nodes");
    struct cell cell = format_plain(nodes);
    struct cell down = format_plain(json_object_get(checkpoint, "down_nodes"));
    if (*down.text)
        cell_join(&cell, "; ", cell_of(STYLE_WARNING, "down: %s", down.text));
    return cell;
}

static struct cell format_heading(const json_t *checkpoint)
{
    struct cell cell = cell_of(STYLE_PLAIN, "%lld in the series \"%s\"",
                               number_of(checkpoint, "id"), text_of(checkpoint, "series"));
    if (is_true(checkpoint, "pinned"))
        cell_append(&cell, ", pinned");
    if (!has_text(checkpoint, "state", "committed"))
        cell_join(&cell, ", ", format_state(json_object_get(checkpoint, "state")));
    cell_join(&cell, ": ", format_plain(json_object_get(checkpoint, "reason")));
    return cell;
}

static struct cell format_saved(const json_t *created)
{
    return cell_of(STYLE_PLAIN, "%s, at %s", format_age(created).text,
                   format_local_time(created).text);
}

static struct cell format_unless_zero(const json_t *number)
{
    return format_plain(json_integer_value(number) ? number : NULL);
}

static struct cell format_copies(const json_t *checkpoint)
{
    struct cell cell = cell_of(STYLE_PLAIN, "%lld of each part", number_of(checkpoint, "copies"));
    if (number_of(checkpoint, "volatile_copies"))
        cell_append(&cell, " on disks, and %lld in memory",
                    number_of(checkpoint, "volatile_copies"));
    if (is_true(checkpoint, "archived"))
        cell_append(&cell, ", and one in the archive");
    return cell;
}

void checkpoint_view_print(const json_t *checkpoint)
{
    static const struct column fields[] = {
        {"Checkpoint", NULL, format_heading},
        {"Saved", "created", format_saved},
        {"Epoch", "epoch", format_plain},
        {"Step", "step", format_plain},
        {"World size", "world_size", format_plain},
        {"Fingerprint", "fingerprint", format_plain},
        {"Metrics", "metrics", format_plain},
        {"Size", "bytes", format_size},
        {"Copies", NULL, format_copies},
        {"Nodes", NULL, format_nodes},
        {"Path", "path", format_plain},
        {NULL},
    };
    table_print_record(fields, checkpoint);
}

void checkpoint_view_print_table(const json_t *checkpoints)
{
    bool has_stages = false;
    for (size_t i = 0; i < json_array_size(checkpoints); i++)
        has_stages |= number_of(json_array_get(checkpoints, i), "stage") > 0;
    const struct column columns[] = {
        {"ID", "id", format_plain, COLUMN_RIGHT},
        {"SERIES", "series", format_plain},
        {"STAGE", "stage", has_stages ? format_plain : format_unless_zero,
         COLUMN_RIGHT | COLUMN_OPTIONAL},
        {"EPOCH", "epoch", format_plain, COLUMN_RIGHT},
        {"STEP", "step", format_plain, COLUMN_RIGHT | COLUMN_OPTIONAL},
        {"SIZE", "bytes", format_size, COLUMN_RIGHT},
        {"SAVED", "created", format_age, COLUMN_RIGHT},
        {"STATE", "state", format_state},
        {"PINNED", "pinned", format_plain, COLUMN_OPTIONAL},
        {"COPIES", "copies", format_plain, COLUMN_RIGHT},
        {"IN MEMORY", "volatile_copies", format_unless_zero, COLUMN_RIGHT | COLUMN_OPTIONAL},
        {"ARCHIVED", "archived", format_plain, COLUMN_OPTIONAL},
        {"NODES", "nodes", format_plain},
        {"METRICS", "metrics", format_plain, COLUMN_OPTIONAL | COLUMN_NOTE},
        {NULL},
    };
    table_print(columns, checkpoints, "No checkpoints.");
}

struct cell checkpoint_view_format_problem(const json_t *problem)
{
    return json_is_null(problem) ? cell_of(STYLE_GOOD, "ok")
                                 : cell_of(STYLE_BAD, "%s", format_plain(problem).text);
}
