#include "client/cli/views/checkpoint_view.h"

#include <stdio.h>

#include "client/cli/json/field.h"
#include "client/cli/terminal/table.h"

void show_ping(const json_t *daemon)
{
    printf("epochd %s is up on node %s\n", text_of(daemon, "version"), text_of(daemon, "node"));
}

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

void show_checkpoint(const json_t *checkpoint)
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

void show_checkpoints(const json_t *checkpoints)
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

static struct cell format_verdict(const json_t *problem)
{
    return json_is_null(problem) ? cell_of(STYLE_GOOD, "ok")
                                 : cell_of(STYLE_BAD, "%s", format_plain(problem).text);
}

void show_verdicts(const json_t *checkpoints)
{
    static const struct column columns[] = {
        {"ID", "id", format_plain, COLUMN_RIGHT},
        {"SERIES", "series", format_plain},
        {"EPOCH", "epoch", format_plain, COLUMN_RIGHT},
        {"STEP", "step", format_plain, COLUMN_RIGHT | COLUMN_OPTIONAL},
        {"SIZE", "bytes", format_size, COLUMN_RIGHT},
        {"RESULT", "problem", format_verdict, COLUMN_NOTE},
        {NULL},
    };
    table_print(columns, checkpoints, "No checkpoints.");
}

void show_entries(const json_t *candidates)
{
    static const struct column columns[] = {
        {"NAME", "name", format_plain},
        {"LAYOUT", "layout", format_plain},
        {"EPOCH", "epoch", format_plain, COLUMN_RIGHT},
        {"STEP", "step", format_plain, COLUMN_RIGHT | COLUMN_OPTIONAL},
        {"SIZE", "bytes", format_size, COLUMN_RIGHT},
        {"RESULT", "problem", format_verdict, COLUMN_NOTE},
        {NULL},
    };
    table_print(columns, candidates, "No checkpoints.");
}

void show_save(const json_t *save)
{
    if (json_is_null(json_object_get(save, "id")))
        printf("\"%s\" has finished.\n", text_of(save, "job"));
    else
        printf("\"%s\" has saved %s%s.\n", text_of(save, "job"), format_checkpoint(save).text,
               is_true(save, "stopped") ? ", and stopped" : "");
}

void show_rollback(const json_t *rollback)
{
    printf("The series \"%s\" goes on from %s; %lld newer set aside.\n",
           text_of(rollback, "series"), format_checkpoint(rollback).text,
           number_of(rollback, "set_aside"));
}

void show_pin(const json_t *checkpoint)
{
    printf("%s %s.\n", is_true(checkpoint, "pinned") ? "Pinned" : "Unpinned",
           format_checkpoint(checkpoint).text);
}

void show_export(const json_t *result)
{
    printf("Wrote %s to %s, %s.\n", format_checkpoint(result).text, text_of(result, "path"),
           format_size(json_object_get(result, "bytes")).text);
}

void show_import(const json_t *result)
{
    printf("Took %s in as %s of \"%s\", %s.\n", text_of(result, "path"),
           format_checkpoint(result).text, text_of(result, "job"),
           format_size(json_object_get(result, "bytes")).text);
}

void show_deletion(const json_t *deletion)
{
    printf("Deleted %s of \"%s\".\n",
           cell_of_count(number_of(deletion, "deleted"), "checkpoint").text,
           text_of(deletion, "job"));
}

void show_nodes(const json_t *nodes)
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
        {"ARCHIVE PROBLEM", "archive_problem", format_plain, COLUMN_OPTIONAL | COLUMN_NOTE},
        {NULL},
    };
    table_print(columns, nodes, "No nodes.");
}

void show_mode(const json_t *change)
{
    printf("Node %s is %s.\n", text_of(change, "node"), text_of(change, "state"));
}

void show_key(const json_t *key)
{
    printf("Wrote the %s key to %s.\n", text_of(key, "identity"), text_of(key, "file"));
}
