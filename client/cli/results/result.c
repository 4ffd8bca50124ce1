#include "client/cli/results/result.h"

#include <limits.h>
#include <math.h>
#include <pwd.h>

#include "client/cli/json/field.h"
#include "client/cli/json/rows.h"
#include "client/cli/results/safety.h"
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

time_t timestamp_now(void)
{
    return clock_read_ms(CLOCK_REALTIME) / 1000;
}

time_t timestamp_parse(const json_t *value)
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
    json_t *result = json_object();
    set_text(result, "node", welcome->node);
    set_text(result, "version", welcome->release);
    set_number(result, "protocol", welcome->version);
    return result;
}

json_t *report_status(const pb_Welcome *welcome, const pb_Status *status)
{
    json_t *result = report_daemon(welcome);
    set_number(result, "pid", status->pid);
    set_number(result, "uptime_seconds", (uint64_t)status->uptime_ms / 1000);
    set_text(result, "state_dir", welcome->state_dir);
    set_text(result, "catalog", status->catalog);
    set_number(result, "running_jobs", status->running_jobs);
    set_text(result, "catalog_problem", status->catalog_problem.text);
    set_text(result, "archive_problem", status->archive_problem.text);
    json_object_set_new(result, "volatile", json_boolean(status->is_volatile));
    json_object_set_new(result, "archive_volatile", json_boolean(status->archive_is_volatile));
    set_number(result, "workers", status->workers);
    set_number(result, "saves_in_flight", status->saves_in_flight);
    set_number(result, "snapshot_bytes", status->snapshot_bytes);
    set_number(result, "snapshot_budget_bytes", status->snapshot_budget_bytes);
    set_number(result, "disk_free_bytes", status->disk_free_bytes);
    set_number(result, "disk_total_bytes", status->disk_total_bytes);
    set_number(result, "disk_reserve_bytes", status->disk_reserve_bytes);
    return result;
}

static void set_health(json_t *result, const pb_JobHealth *health)
{
    const pb_Wait *wait = &health->wait;
    set_number(result, "stalled_ranks", health->stalled_ranks);
    set_number(result, "missing_ranks", health->missing_ranks);
    set_number(result, "failed_saves", health->failed_saves);
    set_text(result, "last_failure", health->last_failure.text);
    json_object_set_new(result, "waiting",
                        health->has_wait ? json_pack("{s:s, s:I, s:I, s:I}", "to", wait->step,
                                                     "ranks", (json_int_t)wait->ranks, "first_rank",
                                                     (json_int_t)wait->first_rank, "seconds",
                                                     (json_int_t)wait->waited_ms / 1000)
                                         : json_null());
}

static json_t *report_job(const pb_JobRow *row)
{
    json_t *result = json_object();
    set_text(result, "name", row->name);
    set_owner(result, row->uid);
    set_text(result, "state", row->state);
    set_text(result, "safety", safety_judge(row));
    set_number(result, "attempt", row->attempt);
    json_object_set_new(result, "started", time_or_null(true, row->started_ms));
    set_text(result, "coordinator", row->coordinator);
    set_number(result, "world_size", row->world_size);
    set_number(result, "workers", row->workers);
    json_object_set_new(result, "saved_epoch",
                        json_integer(row->has_newest ? row->newest.epoch : -1));
    json_object_set_new(result, "saved_step",
                        number_or_null(row->has_newest && row->newest.has_step, row->newest.step));
    json_object_set_new(result, "saved", time_or_null(row->has_newest_ms, row->newest_ms));
    SET_OPTIONAL(result, "saved_id", row, newest_id);
    set_text(result, "saved_series", row->newest_series);
    SET_OPTIONAL(result, "copies", row, copies);
    set_number(result, "volatile_copies", row->volatile_copies);
    SET_OPTIONAL(result, "wanted_copies", row, wanted_copies);
    json_object_set_new(result, "archived", json_boolean(row->archived));
    set_number(result, "checkpoints", row->checkpoints);
    set_number(result, "bytes", row->bytes);
    set_text(result, "restart_cause", row->restart_cause);
    json_object_set_new(result, "run_ended", json_boolean(row->run_ended));
    set_health(result, &row->health);
    return result;
}

static json_t *report_rank(const pb_RankRow *row)
{
    json_t *result = json_object();
    set_number(result, "rank", row->rank);
    set_text(result, "state", row->state);
    json_object_set_new(result, "seconds",
                        number_or_null(row->has_lasted_ms, row->lasted_ms / 1000));
    json_object_set_new(result, "awaited", json_boolean(row->awaited));
    set_text(result, "node", row->node);
    SET_OPTIONAL(result, "pid", row, pid);
    return result;
}

static json_t *report_usage(const pb_UsageRow *row)
{
    json_t *result = json_object();
    if (row->has_job)
        set_text(result, "name", row->job);
    else
        set_owner(result, row->uid);
    set_number(result, "disk_bytes", row->disk_bytes);
    set_number(result, "unsaved_bytes", row->unsaved_bytes);
    set_number(result, "snapshot_bytes", row->snapshot_bytes);
    if (row->has_job)
        return result;
    set_number(result, "connections", row->connections);
    SET_OPTIONAL(result, "disk_quota_bytes", row, disk_quota_bytes);
    SET_OPTIONAL(result, "snapshot_quota_bytes", row, snapshot_quota_bytes);
    SET_OPTIONAL(result, "connection_quota", row, connection_quota);
    json_object_set_new(result, "jobs", json_array());
    return result;
}

static json_t *report_node(const pb_NodeRow *row)
{
    json_t *result = json_object();
    set_text(result, "name", row->name);
    set_text(result, "state", row->up ? "up" : "down");
    set_text(result, "address", row->address);
    set_text(result, "domain", row->domain);
    json_object_set_new(result, "draining", json_boolean(row->mode == pb_NodeMode_DRAINING));
    json_object_set_new(result, "awaits_rebuild", json_boolean(row->awaits_rebuild));
    json_object_set_new(result, "volatile", json_boolean(row->is_volatile));
    set_text(result, "archive_problem", row->archive_problem.text);
    set_number(result, "parts", row->parts);
    return result;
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

json_t *field_clean_text(const char *name)
{
    char clean[PATH_MAX];
    text_copy(clean, sizeof clean, name);
    text_clean(clean);
    return json_string(clean);
}

static void set_place(json_t *result, uint64_t id, const char *series, const pb_Position *position)
{
    json_object_set_new(result, "id", number_or_null(position, (int64_t)id));
    set_text(result, "series", series);
    json_object_set_new(result, "epoch", number_or_null(position, position ? position->epoch : 0));
    json_object_set_new(
        result, "step",
        number_or_null(position && position->has_step, position ? position->step : 0));
}

json_t *report_save(const char *job, const pb_Commit *commit)
{
    json_t *result = json_object();
    set_text(result, "job", job);
    set_place(result, commit ? commit->id : 0, commit ? commit->series : NULL,
              commit ? &commit->position : NULL);
    return result;
}

static json_t *report_event(const pb_EventRow *row)
{
    const pb_Commit *commit = &row->commit;
    json_t *result = json_object();
    json_object_set_new(result, "at", time_or_null(true, row->at_ms));
    set_text(result, "kind", row->kind);
    set_number(result, "attempt", row->attempt);
    set_place(result, commit->id, commit->series, row->has_commit ? &commit->position : NULL);
    set_text(result, "cause", row->cause);
    return result;
}

json_t *report_contents(const pb_Checkpoint *checkpoint)
{
    json_t *result = json_object();
    set_place(result, checkpoint->id, checkpoint->series, &checkpoint->position);
    json_object_set_new(result, "created", time_or_null(true, checkpoint->created_ms));
    set_number(result, "attempt", checkpoint->attempt);
    set_number(result, "world_size", checkpoint->world_size);
    set_text(result, "fingerprint", checkpoint->fingerprint);
    json_object_set_new(result, "metrics", report_metrics(checkpoint));
    return result;
}

static json_t *report_checkpoint(const pb_CheckpointRow *row)
{
    json_t *result = report_contents(&row->checkpoint);
    set_number(result, "stage", row->stage);
    set_number(result, "bytes", row->bytes);
    json_object_set_new(result, "nodes", json_array());
    set_number(result, "copies", row->copies);
    set_number(result, "volatile_copies", row->volatile_copies);
    json_object_set_new(result, "archived", json_boolean(row->archived));
    json_object_set_new(result, "pinned", json_boolean(row->pinned));
    set_text(result, "path", row->has_path ? row->path : NULL);
    set_text(result, "state", name_of_condition(row->condition));
    set_text(result, "reason", row->reason);
    if (row->has_problem)
        set_text(result, "problem", row->problem.text);
    return result;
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

void reply_rows_add(json_t *rows, const pb_Reply *reply)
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
