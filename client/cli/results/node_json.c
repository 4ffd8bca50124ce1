#include "client/cli/results/node_json.h"

#include "client/cli/json/field.h"
#include "client/cli/json/timestamp.h"

json_t *node_json_from_welcome(const pb_Welcome *welcome)
{
    json_t *result = json_object();
    field_set_text(result, "node", welcome->node);
    field_set_text(result, "version", welcome->release);
    field_set_number(result, "protocol", welcome->version);
    return result;
}

json_t *node_json_from_status(const pb_Welcome *welcome, const pb_Status *status)
{
    json_t *result = node_json_from_welcome(welcome);
    field_set_number(result, "pid", status->pid);
    field_set_number(result, "uptime_seconds", (uint64_t)status->uptime_ms / 1000);
    field_set_text(result, "state_dir", welcome->state_dir);
    field_set_text(result, "catalog", status->catalog);
    field_set_number(result, "running_jobs", status->running_jobs);
    field_set_text(result, "catalog_problem", status->catalog_problem.text);
    field_set_text(result, "archive", status->archive);
    field_set_text(result, "archive_problem", status->archive_problem.text);
    field_set_text(result, "disk_problem", status->disk_problem.text);
    field_set_flag(result, "volatile", status->is_volatile);
    field_set_flag(result, "archive_volatile", status->archive_is_volatile);
    field_set_number(result, "workers", status->workers);
    field_set_number(result, "saves_in_flight", status->saves_in_flight);
    field_set_number(result, "snapshot_bytes", status->snapshot_bytes);
    field_set_number(result, "resident_bytes", status->resident_bytes);
    field_set_number(result, "snapshot_budget_bytes", status->snapshot_budget_bytes);
    field_set_number(result, "disk_free_bytes", status->disk_free_bytes);
    field_set_number(result, "disk_total_bytes", status->disk_total_bytes);
    field_set_number(result, "disk_reserve_bytes", status->disk_reserve_bytes);
    return result;
}

json_t *node_json_from_row(const pb_NodeRow *row)
{
    json_t *result = json_object();
    field_set_text(result, "name", row->name);
    field_set_text(result, "state", row->up ? "up" : "down");
    field_set_text(result, "address", row->address);
    field_set_text(result, "domain", row->domain);
    field_set_flag(result, "draining", row->mode == pb_NodeMode_DRAINING);
    field_set_flag(result, "awaits_rebuild", row->awaits_rebuild);
    field_set_flag(result, "volatile", row->is_volatile);
    field_set_text(result, "archive_problem", row->archive_problem.text);
    field_set_text(result, "problem", row->problem.text);
    field_set_number(result, "parts", row->parts);
    field_set_text(result, "version", row->release);
    field_set_flag(result, "hosts_catalog", row->hosts_catalog);
    field_set_text(result, "keys", row->keys);
    field_set_optional(result, "stored_bytes", row->has_disk, (int64_t)row->disk.stored_bytes);
    field_set_optional(result, "disk_free_bytes", row->has_disk, (int64_t)row->disk.free_bytes);
    field_set_optional(result, "disk_total_bytes", row->has_disk, (int64_t)row->disk.total_bytes);
    FIELD_SET_OPTIONAL(result, "failures", row, failures);
    FIELD_SET_OPTIONAL(result, "repeated_failures", row, repeated_failures);
    json_object_set_new(result, "down_since",
                        timestamp_or_null(row->has_down_since_ms, row->down_since_ms));
    return result;
}
