#include "client/cli/show.h"

#include <stdio.h>

#include "client/cli/table.h"

static const char *text_of(const json_t *object, const char *key)
{
    const char *text = json_string_value(json_object_get(object, key));
    return text ? text : "";
}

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
    static const struct field checkpoint_fields[] = {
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
        {"Path", "path", format_plain},
        {NULL},
    };
    table_print_record(job_fields, job);
    const json_t *checkpoint = json_object_get(job, "checkpoint");
    if (json_is_object(checkpoint)) {
        putchar('\n');
        table_print_record(checkpoint_fields, checkpoint);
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

void show_deletion(const json_t *deletion)
{
    json_int_t count = json_integer_value(json_object_get(deletion, "deleted"));
    printf("Deleted %lld backup%s of \"%s\".\n", count, count == 1 ? "" : "s",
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
