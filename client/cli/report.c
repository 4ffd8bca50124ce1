#include "client/cli/report.h"

#include <limits.h>
#include <math.h>
#include <time.h>

#include "proto/text.h"

static json_t *number_or_null(bool present, int64_t number)
{
    return present ? json_integer(number) : json_null();
}

static json_t *time_or_null(bool present, int64_t unix_ms)
{
    time_t seconds = unix_ms / 1000;
    struct tm utc;
    char text[64];
    if (!present || !gmtime_r(&seconds, &utc))
        return json_null();
    strftime(text, sizeof text, REPORT_TIME_FORMAT, &utc);
    return json_string(text);
}

static void set_number(json_t *object, const char *key, uint64_t number)
{
    json_object_set_new(object, key, json_integer((json_int_t)number));
}

static void set_text(json_t *object, const char *key, const char *text)
{
    json_object_set_new(object, key, text && *text ? json_string(text) : json_null());
}

json_t *report_daemon(const pb_Welcome *welcome)
{
    json_t *report = json_object();
    set_text(report, "node", welcome->node);
    set_text(report, "version", welcome->release);
    set_number(report, "protocol", welcome->version);
    return report;
}

json_t *report_status(const pb_Welcome *welcome, const pb_Status *status)
{
    json_t *report = report_daemon(welcome);
    set_number(report, "pid", status->pid);
    set_number(report, "uptime_seconds", (uint64_t)status->uptime_ms / 1000);
    set_text(report, "state_dir", welcome->state_dir);
    set_text(report, "catalog", status->catalog);
    set_number(report, "running_jobs", status->running_jobs);
    set_text(report, "catalog_problem", status->catalog_problem.text);
    set_number(report, "workers", status->workers);
    set_number(report, "saves_in_flight", status->saves_in_flight);
    set_number(report, "snapshot_bytes", status->snapshot_bytes);
    set_number(report, "snapshot_budget_bytes", status->snapshot_budget_bytes);
    set_number(report, "disk_free_bytes", status->disk_free_bytes);
    set_number(report, "disk_total_bytes", status->disk_total_bytes);
    return report;
}

json_t *report_job(const pb_JobRow *row)
{
    json_t *report = json_object();
    set_text(report, "name", row->name);
    set_number(report, "uid", row->uid);
    set_text(report, "state", row->state);
    set_number(report, "attempt", row->attempt);
    json_object_set_new(report, "started", time_or_null(true, row->started_ms));
    set_text(report, "coordinator", row->coordinator);
    set_number(report, "world_size", row->world_size);
    set_number(report, "workers", row->workers);
    json_object_set_new(report, "saved_epoch",
                        json_integer(row->has_newest ? row->newest.epoch : -1));
    json_object_set_new(report, "saved_step",
                        number_or_null(row->has_newest && row->newest.has_step, row->newest.step));
    json_object_set_new(report, "saved", time_or_null(row->has_newest_ms, row->newest_ms));
    set_number(report, "checkpoints", row->checkpoints);
    set_number(report, "bytes", row->bytes);
    return report;
}

json_t *report_node(const pb_NodeRow *row)
{
    json_t *report = json_object();
    set_text(report, "name", row->name);
    set_text(report, "state", row->up ? "up" : "down");
    set_text(report, "address", row->address);
    set_text(report, "domain", row->domain);
    json_object_set_new(report, "draining", json_boolean(row->duty == pb_Duty_DRAINING));
    json_object_set_new(report, "awaits_rebuild", json_boolean(row->awaits_rebuild));
    set_number(report, "parts", row->parts);
    return report;
}

/* JSON has no NaN or infinity. */
static json_t *report_metrics(const pb_Checkpoint *checkpoint)
{
    json_t *metrics = json_object();
    for (size_t i = 0; i < checkpoint->metrics_count; i++) {
        const pb_Metric *metric = &checkpoint->metrics[i];
        json_object_set_new(metrics, metric->name,
                            isfinite(metric->value) ? json_real(metric->value) : json_null());
    }
    return metrics;
}

static const char *name_of_condition(pb_Condition condition)
{
    switch (condition) {
    case pb_Condition_GOOD:
        return "committed";
    case pb_Condition_DAMAGED:
        return "damaged";
    case pb_Condition_REJECTED:
        return "rejected";
    }
    return "unknown";
}

json_t *report_name(const char *name)
{
    char clean[PATH_MAX];
    text_copy(clean, sizeof clean, name);
    text_clean(clean);
    return json_string(clean);
}

static void set_place(json_t *report, uint64_t id, const char *series, const pb_Position *position)
{
    json_object_set_new(report, "id", number_or_null(position, (int64_t)id));
    set_text(report, "series", series);
    json_object_set_new(report, "epoch", number_or_null(position, position ? position->epoch : 0));
    json_object_set_new(
        report, "step",
        number_or_null(position && position->has_step, position ? position->step : 0));
}

json_t *report_save(const char *job, const pb_Commit *commit)
{
    json_t *report = json_object();
    set_text(report, "job", job);
    set_place(report, commit ? commit->id : 0, commit ? commit->series : NULL,
              commit ? &commit->position : NULL);
    return report;
}

json_t *report_contents(const pb_Checkpoint *checkpoint)
{
    json_t *report = json_object();
    set_place(report, checkpoint->id, checkpoint->series, &checkpoint->position);
    json_object_set_new(report, "created", time_or_null(true, checkpoint->created_ms));
    set_number(report, "attempt", checkpoint->attempt);
    set_number(report, "world_size", checkpoint->world_size);
    set_text(report, "fingerprint", checkpoint->fingerprint);
    json_object_set_new(report, "metrics", report_metrics(checkpoint));
    return report;
}

static json_t *report_checkpoint(const pb_CheckpointRow *row)
{
    json_t *report = report_contents(&row->checkpoint);
    set_number(report, "bytes", row->bytes);
    json_object_set_new(report, "nodes", json_array());
    set_number(report, "copies", row->copies);
    json_object_set_new(report, "archived", json_boolean(row->archived));
    json_object_set_new(report, "pinned", json_boolean(row->pinned));
    set_text(report, "path", row->has_path ? row->path : NULL);
    set_text(report, "state", name_of_condition(row->condition));
    set_text(report, "reason", row->reason);
    if (row->has_problem)
        set_text(report, "problem", row->problem.text);
    return report;
}

void report_add_checkpoint(json_t *checkpoints, const pb_CheckpointRow *row)
{
    json_t *last = json_array_get(checkpoints, json_array_size(checkpoints) - 1);
    if (!last || (uint64_t)json_integer_value(json_object_get(last, "id")) != row->checkpoint.id) {
        last = report_checkpoint(row);
        if (json_array_append_new(checkpoints, last) < 0)
            return;
    }
    for (size_t i = 0; i < row->nodes_count; i++)
        json_array_append_new(json_object_get(last, "nodes"), json_string(row->nodes[i]));
}
