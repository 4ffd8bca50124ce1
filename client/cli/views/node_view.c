#include "client/cli/views/node_view.h"

#include "client/cli/json/field.h"
#include "client/cli/terminal/table.h"
#include "client/cli/views/format.h"

#define IN_MEMORY "it is in memory, and a reboot loses it"

enum {
    /* The largest of each user's. --json has all. */
    MAX_JOBS = 10,
    LOW_DISK_PERCENT = 10,
    NEARLY_FULL_PERCENT = 90,
};

struct cell node_view_format_disk(const json_t *status)
{
    json_int_t available = number_of(status, "disk_free_bytes");
    json_int_t total = number_of(status, "disk_total_bytes");
    json_int_t reserve = number_of(status, "disk_reserve_bytes");
    struct cell cell = cell_of(STYLE_PLAIN, "%s free of %s", cell_of_size(available).text,
                               cell_of_size(total).text);
    if (reserve)
        cell_append(&cell, ", with a reserve of %s", cell_of_size(reserve).text);
    if (available <= reserve)
        cell_join(&cell, ": ", cell_of(STYLE_BAD, "no room to save"));
    else if (available - reserve < total / 100 * LOW_DISK_PERCENT)
        cell.style = STYLE_WARNING;
    return cell;
}

/* "3.0 GiB of 4.0 GiB", in a style that warns as it nears the limit, which may be absent. */
static struct cell format_share(const json_t *object, const char *used_key, const char *limit_key,
                                formatter *format)
{
    const json_t *used = json_object_get(object, used_key);
    const json_t *limit = json_object_get(object, limit_key);
    struct cell cell = format(used);
    if (!json_is_integer(used) || !json_is_integer(limit))
        return cell;
    cell_append(&cell, " of %s", format(limit).text);
    double amount = json_number_value(used);
    if (amount > 0 && amount * 100 >= json_number_value(limit) * NEARLY_FULL_PERCENT)
        cell.style = amount < json_number_value(limit) ? STYLE_WARNING : STYLE_BAD;
    return cell;
}

static struct cell format_resident(const json_t *status)
{
    json_int_t bytes = number_of(status, "resident_bytes");
    return bytes ? cell_of(STYLE_PLAIN, "%s of that", cell_of_size(bytes).text) : cell_empty();
}

struct cell node_view_format_snapshots(const json_t *status)
{
    return format_share(status, "snapshot_bytes", "snapshot_budget_bytes", format_size);
}

static struct cell format_daemon(const json_t *status)
{
    return cell_of(STYLE_PLAIN, "epochd %s, pid %lld, up for %s", text_of(status, "version"),
                   number_of(status, "pid"),
                   cell_of_seconds(number_of(status, "uptime_seconds")).text);
}

static struct cell format_problem(const json_t *problem)
{
    return cell_of(STYLE_BAD, "%s", format_plain(problem).text);
}

static struct cell format_state_dir(const json_t *status)
{
    struct cell cell = format_plain(json_object_get(status, "state_dir"));
    if (is_true(status, "volatile"))
        cell_join(&cell, ": ", cell_of(STYLE_BAD, IN_MEMORY));
    return cell;
}

static struct cell format_archive_problem(const json_t *status)
{
    if (!has_value(status, "archive_problem") && is_true(status, "archive_volatile"))
        return cell_of(STYLE_BAD, IN_MEMORY);
    return format_problem(json_object_get(status, "archive_problem"));
}

static struct cell format_user_or_job(const json_t *row)
{
    return has_value(row, "uid") ? cell_of(STYLE_TITLE, "%s", format_owner(row).text)
                                 : cell_of(STYLE_PLAIN, "  %s", text_of(row, "name"));
}

static struct cell format_disk(const json_t *row)
{
    return format_share(row, "disk_bytes", "disk_quota_bytes", format_size);
}

static struct cell format_unsaved(const json_t *bytes)
{
    return format_size(json_integer_value(bytes) ? bytes : NULL);
}

static struct cell format_memory(const json_t *row)
{
    if (!number_of(row, "snapshot_bytes") && !has_value(row, "snapshot_quota_bytes"))
        return cell_empty();
    return format_share(row, "snapshot_bytes", "snapshot_quota_bytes", format_size);
}

static struct cell format_connections(const json_t *row)
{
    return format_share(row, "connections", "connection_quota", format_plain);
}

static void add_jobs(json_t *lines, const json_t *jobs)
{
    json_int_t other_bytes = 0;
    for (size_t i = 0; i < json_array_size(jobs); i++) {
        if (i < MAX_JOBS)
            json_array_append(lines, json_array_get(jobs, i));
        else
            other_bytes += number_of(json_array_get(jobs, i), "disk_bytes");
    }
    if (json_array_size(jobs) > MAX_JOBS)
        json_array_append_new(
            lines, json_pack("{s:o, s:I}", "name",
                             json_sprintf("(%zu more)", json_array_size(jobs) - MAX_JOBS),
                             "disk_bytes", other_bytes));
}

static void print_users(const json_t *users)
{
    static const struct column columns[] = {
        {"USER AND JOB", NULL, format_user_or_job},
        {"DISK", NULL, format_disk, COLUMN_RIGHT},
        {"ON NODES", "nodes", format_plain, COLUMN_RIGHT | COLUMN_OPTIONAL},
        {"UNSAVED", "unsaved_bytes", format_unsaved, COLUMN_RIGHT | COLUMN_OPTIONAL},
        {"SNAPSHOTS", NULL, format_memory, COLUMN_RIGHT | COLUMN_OPTIONAL},
        {"CONNECTIONS", NULL, format_connections, COLUMN_RIGHT | COLUMN_OPTIONAL},
        {NULL},
    };
    json_auto_t *lines = json_array();
    for (size_t i = 0; i < json_array_size(users); i++) {
        json_array_append(lines, json_array_get(users, i));
        add_jobs(lines, json_object_get(json_array_get(users, i), "jobs"));
    }
    table_print_section(columns, lines);
}

void node_view_print(const json_t *status)
{
    static const struct column fields[] = {
        {"Node", "node", format_plain},
        {"Daemon", NULL, format_daemon},
        {"State directory", NULL, format_state_dir},
        {"Catalog", "catalog", format_plain},
        {"Catalog problem", "catalog_problem", format_problem},
        {"Archive", "archive", format_plain},
        {"Archive problem", NULL, format_archive_problem},
        {"Disk problem", "disk_problem", format_problem},
        {"Jobs running here", "running_jobs", format_plain},
        {"Workers here", "workers", format_plain},
        {"Saves in flight", "saves_in_flight", format_plain},
        {"Snapshot memory", NULL, node_view_format_snapshots},
        {"Kept for restarts", NULL, format_resident},
        {"Disk", NULL, node_view_format_disk},
        {NULL},
    };
    table_print_record(fields, status);
    print_users(json_object_get(status, "users"));
}
