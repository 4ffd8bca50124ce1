#include "client/cli/show.h"

#include <stdio.h>

#include "client/cli/field.h"
#include "client/cli/table.h"
#include "proto/text.h"

void show_ping(const json_t *daemon)
{
    printf("epochd %s is up on node %s\n", text_of(daemon, "version"), text_of(daemon, "node"));
}

void show_status(const json_t *status)
{
    static const struct field fields[] = {
        {"Node", "node", format_plain},
        {"Version", "version", format_plain},
        {"Pid", "pid", format_plain},
        {"Up for", "uptime_seconds", format_duration},
        {"State directory", "state_dir", format_plain},
        {"Catalog", "catalog", format_plain},
        {"Running jobs", "running_jobs", format_plain},
        {"Catalog problem", "catalog_problem", format_plain},
        {"Workers", "workers", format_plain},
        {"Saves in flight", "saves_in_flight", format_plain},
        {"Snapshot memory", "snapshot_bytes", format_size},
        {"Snapshot budget", "snapshot_budget_bytes", format_size},
        {"Disk free", "disk_free_bytes", format_size},
        {"Disk size", "disk_total_bytes", format_size},
        {NULL},
    };
    table_print_record(fields, status);
}

void show_jobs(const json_t *jobs)
{
    static const struct field columns[] = {
        {"JOB", "name", format_plain},
        {"USER", "uid", format_user},
        {"STATE", "state", format_plain},
        {"ATTEMPT", "attempt", format_plain},
        {"WORKERS", "workers", format_plain},
        {"EPOCH", "saved_epoch", format_epoch},
        {"STEP", "saved_step", format_plain},
        {"SAVED", "saved", format_age},
        {"KEPT", "checkpoints", format_plain},
        {"SIZE", "bytes", format_size},
        {NULL},
    };
    table_print(columns, jobs, "No jobs.");
}

void show_checkpoint(const json_t *checkpoint)
{
    static const struct field fields[] = {
        {"Checkpoint", "id", format_plain},
        {"Series", "series", format_plain},
        {"State", "state", format_plain},
        {"Reason", "reason", format_plain},
        {"Epoch", "epoch", format_plain},
        {"Step", "step", format_plain},
        {"Saved", "created", format_age},
        {"World size", "world_size", format_plain},
        {"Fingerprint", "fingerprint", format_plain},
        {"Metrics", "metrics", format_plain},
        {"Size", "bytes", format_size},
        {"Nodes", "nodes", format_plain},
        {"Copies", "copies", format_plain},
        {"Archived", "archived", format_plain},
        {"Pinned", "pinned", format_plain},
        {"Path", "path", format_plain},
        {NULL},
    };
    table_print_record(fields, checkpoint);
}

void show_job(const json_t *job)
{
    static const struct field job_fields[] = {
        {"Job", "name", format_plain},
        {"User", "uid", format_user},
        {"State", "state", format_plain},
        {"Attempt", "attempt", format_plain},
        {"Started", "started", format_age},
        {"Coordinator", "coordinator", format_plain},
        {"World size", "world_size", format_plain},
        {"Workers", "workers", format_plain},
        {"Checkpoints", "checkpoints", format_plain},
        {"Size", "bytes", format_size},
        {NULL},
    };
    table_print_record(job_fields, job);
    const json_t *checkpoint = json_object_get(job, "checkpoint");
    if (json_is_object(checkpoint)) {
        putchar('\n');
        show_checkpoint(checkpoint);
    }
}

void show_checkpoints(const json_t *checkpoints)
{
    static const struct field columns[] = {
        {"ID", "id", format_plain},
        {"SERIES", "series", format_plain},
        {"EPOCH", "epoch", format_plain},
        {"STEP", "step", format_plain},
        {"SIZE", "bytes", format_size},
        {"SAVED", "created", format_age},
        {"STATE", "state", format_plain},
        {"PINNED", "pinned", format_plain},
        {"COPIES", "copies", format_plain},
        {"ARCHIVED", "archived", format_plain},
        {"NODES", "nodes", format_plain},
        {"METRICS", "metrics", format_plain},
        {NULL},
    };
    table_print(columns, checkpoints, "No checkpoints.");
}

static struct cell format_verdict(const json_t *problem)
{
    return json_is_null(problem) ? (struct cell){"ok"} : format_plain(problem);
}

void show_verdicts(const json_t *checkpoints)
{
    static const struct field columns[] = {
        {"ID", "id", format_plain},
        {"EPOCH", "epoch", format_plain},
        {"STEP", "step", format_plain},
        {"SIZE", "bytes", format_size},
        {"RESULT", "problem", format_verdict},
        {NULL},
    };
    table_print(columns, checkpoints, "No checkpoints.");
}

void show_entries(const json_t *entries)
{
    static const struct field columns[] = {
        {"NAME", "name", format_plain},
        {"LAYOUT", "layout", format_plain},
        {"EPOCH", "epoch", format_plain},
        {"STEP", "step", format_plain},
        {"SIZE", "bytes", format_size},
        {"RESULT", "problem", format_verdict},
        {NULL},
    };
    table_print(columns, entries, "No checkpoints.");
}

/* "checkpoint 4 (epoch 3, step 20)". */
static struct cell describe(const json_t *checkpoint)
{
    struct cell cell;
    const json_t *step = json_object_get(checkpoint, "step");
    text_format(cell.text, sizeof cell.text, "checkpoint %lld (epoch %lld%s%s)",
                number_of(checkpoint, "id"), number_of(checkpoint, "epoch"),
                json_is_integer(step) ? ", step " : "",
                json_is_integer(step) ? format_plain(step).text : "");
    return cell;
}

void show_save(const json_t *save)
{
    if (json_is_null(json_object_get(save, "id")))
        printf("\"%s\" has finished.\n", text_of(save, "job"));
    else
        printf("\"%s\" has saved %s%s.\n", text_of(save, "job"), describe(save).text,
               json_is_true(json_object_get(save, "stopped")) ? ", and stopped" : "");
}

void show_rollback(const json_t *rollback)
{
    printf("The series \"%s\" goes on from %s; %lld newer set aside.\n",
           text_of(rollback, "series"), describe(rollback).text, number_of(rollback, "set_aside"));
}

void show_pin(const json_t *checkpoint)
{
    printf("%s %s.\n", json_is_true(json_object_get(checkpoint, "pinned")) ? "Pinned" : "Unpinned",
           describe(checkpoint).text);
}

void show_export(const json_t *report)
{
    printf("Wrote %s to %s, %s.\n", describe(report).text, text_of(report, "path"),
           format_size(json_object_get(report, "bytes")).text);
}

void show_import(const json_t *report)
{
    printf("Took %s in as %s of \"%s\", %s.\n", text_of(report, "path"), describe(report).text,
           text_of(report, "job"), format_size(json_object_get(report, "bytes")).text);
}

void show_deletion(const json_t *deletion)
{
    json_int_t count = number_of(deletion, "deleted");
    printf("Deleted %lld checkpoint%s of \"%s\".\n", count, count == 1 ? "" : "s",
           text_of(deletion, "job"));
}

void show_nodes(const json_t *nodes)
{
    static const struct field columns[] = {
        {"NODE", "name", format_plain},
        {"STATE", "state", format_plain},
        {"ADDRESS", "address", format_plain},
        {"DOMAIN", "domain", format_plain},
        {"PARTS", "parts", format_plain},
        {"DRAINING", "draining", format_plain},
        {"AWAITS REBUILD", "awaits_rebuild", format_plain},
        {NULL},
    };
    table_print(columns, nodes, "No nodes.");
}

void show_duty(const json_t *change)
{
    printf("Node %s is %s.\n", text_of(change, "node"), text_of(change, "state"));
}

void show_key(const json_t *key)
{
    printf("Wrote the %s key to %s.\n", text_of(key, "identity"), text_of(key, "file"));
}
