#include "client/cli/report.h"

#include <limits.h>
#include <math.h>
#include <pwd.h>

#include "client/cli/field.h"
#include "client/cli/rows.h"
#include "client/cli/safety.h"
#include "common/clock.h"
#include "common/text.h"

#define TIME_FORMAT "%FT%TZ"

/* An optional number of a message, or null. */
#define SET_OPTIONAL(object, key, message, field)                                                  \
    json_object_set_new(object, key,                                                               \
                        number_or_null((message)->has_##field, (int64_t)(message)->field))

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
    strftime(text, sizeof text, TIME_FORMAT, &utc);
    return json_string(text);
}

time_t report_now(void)
{
    return clock_read_ms(CLOCK_REALTIME) / 1000;
}

time_t report_read_time(const json_t *value)
{
    struct tm utc = {0};
    const char *text = json_string_value(value);
    return text && strptime(text, TIME_FORMAT, &utc) ? timegm(&utc) : 0;
}

static void set_number(json_t *object, const char *key, uint64_t number)
{
    json_object_set_new(object, key, json_integer((json_int_t)number));
}

static void set_text(json_t *object, const char *key, const char *text)
{
    json_object_set_new(object, key, text && *text ? json_string(text) : json_null());
}

/* Rows come by user, and a look-up may go over the network. */
static void set_owner(json_t *object, uint32_t uid)
{
    static int64_t last_uid = -1;
    static char name[LOGIN_NAME_MAX];
    if (uid != last_uid) {
        const struct passwd *user = getpwuid(uid);
        text_copy(name, sizeof name, user ? user->pw_name : "");
        text_clean(name);
        last_uid = uid;
    }
    set_number(object, "uid", uid);
    set_text(object, "user", name);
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
    set_text(report, "archive_problem", status->archive_problem.text);
    json_object_set_new(report, "volatile", json_boolean(status->is_volatile));
    json_object_set_new(report, "archive_volatile", json_boolean(status->archive_is_volatile));
    set_number(report, "workers", status->workers);
    set_number(report, "saves_in_flight", status->saves_in_flight);
    set_number(report, "snapshot_bytes", status->snapshot_bytes);
    set_number(report, "snapshot_budget_bytes", status->snapshot_budget_bytes);
    set_number(report, "disk_free_bytes", status->disk_free_bytes);
    set_number(report, "disk_total_bytes", status->disk_total_bytes);
    set_number(report, "disk_reserve_bytes", status->disk_reserve_bytes);
    return report;
}

static void set_health(json_t *report, const pb_JobHealth *health)
{
    const pb_Wait *wait = &health->wait;
    set_number(report, "stalled_ranks", health->stalled_ranks);
    set_number(report, "missing_ranks", health->missing_ranks);
    set_number(report, "failed_saves", health->failed_saves);
    set_text(report, "last_failure", health->last_failure.text);
    json_object_set_new(report, "waiting",
                        health->has_wait ? json_pack("{s:s, s:I, s:I, s:I}", "to", wait->step,
                                                     "ranks", (json_int_t)wait->ranks, "first_rank",
                                                     (json_int_t)wait->first_rank, "seconds",
                                                     (json_int_t)wait->waited_ms / 1000)
                                         : json_null());
}

static json_t *report_job(const pb_JobRow *row)
{
    json_t *report = json_object();
    set_text(report, "name", row->name);
    set_owner(report, row->uid);
    set_text(report, "state", row->state);
    set_text(report, "safety", safety_judge(row));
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
    SET_OPTIONAL(report, "saved_id", row, newest_id);
    set_text(report, "saved_series", row->newest_series);
    SET_OPTIONAL(report, "copies", row, copies);
    set_number(report, "volatile_copies", row->volatile_copies);
    SET_OPTIONAL(report, "wanted_copies", row, wanted_copies);
    json_object_set_new(report, "archived", json_boolean(row->archived));
    set_number(report, "checkpoints", row->checkpoints);
    set_number(report, "bytes", row->bytes);
    set_text(report, "restart_cause", row->restart_cause);
    json_object_set_new(report, "run_ended", json_boolean(row->run_ended));
    set_health(report, &row->health);
    return report;
}

static json_t *report_rank(const pb_RankRow *row)
{
    json_t *report = json_object();
    set_number(report, "rank", row->rank);
    set_text(report, "state", row->state);
    json_object_set_new(report, "seconds",
                        number_or_null(row->has_lasted_ms, row->lasted_ms / 1000));
    json_object_set_new(report, "awaited", json_boolean(row->awaited));
    set_text(report, "node", row->node);
    SET_OPTIONAL(report, "pid", row, pid);
    return report;
}

static json_t *report_usage(const pb_UsageRow *row)
{
    json_t *report = json_object();
    if (row->has_job)
        set_text(report, "name", row->job);
    else
        set_owner(report, row->uid);
    set_number(report, "disk_bytes", row->disk_bytes);
    set_number(report, "unsaved_bytes", row->unsaved_bytes);
    set_number(report, "snapshot_bytes", row->snapshot_bytes);
    if (row->has_job)
        return report;
    set_number(report, "connections", row->connections);
    SET_OPTIONAL(report, "disk_quota_bytes", row, disk_quota_bytes);
    SET_OPTIONAL(report, "snapshot_quota_bytes", row, snapshot_quota_bytes);
    SET_OPTIONAL(report, "connection_quota", row, connection_quota);
    json_object_set_new(report, "jobs", json_array());
    return report;
}

static json_t *report_node(const pb_NodeRow *row)
{
    json_t *report = json_object();
    set_text(report, "name", row->name);
    set_text(report, "state", row->up ? "up" : "down");
    set_text(report, "address", row->address);
    set_text(report, "domain", row->domain);
    json_object_set_new(report, "draining", json_boolean(row->mode == pb_NodeMode_DRAINING));
    json_object_set_new(report, "awaits_rebuild", json_boolean(row->awaits_rebuild));
    json_object_set_new(report, "volatile", json_boolean(row->is_volatile));
    set_text(report, "archive_problem", row->archive_problem.text);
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

static json_t *report_event(const pb_EventRow *row)
{
    const pb_Commit *commit = &row->commit;
    json_t *report = json_object();
    json_object_set_new(report, "at", time_or_null(true, row->at_ms));
    set_text(report, "kind", row->kind);
    set_number(report, "attempt", row->attempt);
    set_place(report, commit->id, commit->series, row->has_commit ? &commit->position : NULL);
    set_text(report, "cause", row->cause);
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
    set_number(report, "stage", row->stage);
    set_number(report, "bytes", row->bytes);
    json_object_set_new(report, "nodes", json_array());
    set_number(report, "copies", row->copies);
    set_number(report, "volatile_copies", row->volatile_copies);
    json_object_set_new(report, "archived", json_boolean(row->archived));
    json_object_set_new(report, "pinned", json_boolean(row->pinned));
    set_text(report, "path", row->has_path ? row->path : NULL);
    set_text(report, "state", name_of_condition(row->condition));
    set_text(report, "reason", row->reason);
    if (row->has_problem)
        set_text(report, "problem", row->problem.text);
    return report;
}

static void add_checkpoint(json_t *checkpoints, const pb_CheckpointRow *row)
{
    json_t *last = rows_last(checkpoints);
    if (!last || (uint64_t)number_of(last, "id") != row->checkpoint.id) {
        last = report_checkpoint(row);
        if (json_array_append_new(checkpoints, last) < 0)
            return;
    }
    for (size_t i = 0; i < row->nodes_count; i++)
        json_array_append_new(json_object_get(last, "nodes"), json_string(row->nodes[i]));
}

static void add_to_last(json_t *rows, const char *key, json_t *item)
{
    json_t *last = rows_last(rows);
    if (!json_object_get(last, key))
        json_object_set_new(last, key, json_array());
    json_array_append_new(json_object_get(last, key), item);
}

void report_add_row(json_t *rows, const pb_Reply *reply)
{
    switch (reply->which_body) {
    case pb_Reply_job_row_tag:
        json_array_append_new(rows, report_job(&reply->job_row));
        break;
    case pb_Reply_rank_row_tag:
        add_to_last(rows, "ranks", report_rank(&reply->rank_row));
        break;
    case pb_Reply_event_row_tag:
        add_to_last(rows, "events", report_event(&reply->event_row));
        break;
    case pb_Reply_checkpoint_row_tag:
        add_checkpoint(rows, &reply->checkpoint_row);
        break;
    case pb_Reply_node_row_tag:
        json_array_append_new(rows, report_node(&reply->node_row));
        break;
    case pb_Reply_usage_row_tag:
        if (reply->usage_row.has_job)
            add_to_last(rows, "jobs", report_usage(&reply->usage_row));
        else
            json_array_append_new(rows, report_usage(&reply->usage_row));
        break;
    default:
        break;
    }
}
