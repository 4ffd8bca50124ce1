#include "client/cli/views/report_view.h"

#include "client/cli/json/field.h"
#include "client/cli/terminal/table.h"
#include "client/cli/views/format.h"
#include "client/cli/views/job_health.h"
#include "client/cli/views/job_table.h"

enum {
    /* --json has all. */
    MAX_ROWS = 20,
    POOR_PERCENT = 90,
};

static struct cell format_goodput(const json_t *share)
{
    double percent = 100 * json_real_value(share);
    return cell_of(percent < POOR_PERCENT ? STYLE_WARNING : STYLE_PLAIN, "%.1f%%", percent);
}

static struct cell format_time(const json_t *value)
{
    double seconds = json_real_value(value);
    if (seconds < 10)
        return cell_of(STYLE_PLAIN, seconds < 0.05 ? "%.0f s" : "%.1f s", seconds);
    return cell_of_seconds((int64_t)seconds);
}

static struct cell format_total(const json_t *total)
{
    struct cell cell = format_goodput(json_object_get(total, "goodput"));
    cell_append(&cell, " of the time went into training that was kept");
    return cell;
}

static struct cell format_failures(const json_t *total)
{
    return cell_of(STYLE_PLAIN, "%lld in %lld launch%s", number_of(total, "failures"),
                   number_of(total, "launches"), number_of(total, "launches") == 1 ? "" : "es");
}

static struct cell format_ending(const json_t *launch)
{
    struct cell cell = cell_empty();
    if (number_of(launch, "launches") > 1)
        cell = cell_of(STYLE_PLAIN, "%s; the last", format_failures(launch).text);
    cell_join(&cell, ": ",
              cell_of(number_of(launch, "failures") ? STYLE_WARNING : STYLE_PLAIN, "%s",
                      text_of(launch, "cause")));
    return cell;
}

static void print_worst(const struct column *columns, const json_t *rows, const char *noun)
{
    json_auto_t *worst = json_array();
    for (size_t i = 0; i < json_array_size(rows) && i < MAX_ROWS; i++)
        json_array_append(worst, json_array_get(rows, i));
    table_print_section(columns, worst);
    if (json_array_size(rows) > MAX_ROWS)
        printf("%zu more %s are in --json.\n", json_array_size(rows) - MAX_ROWS, noun);
}

static void print_nodes(const json_t *nodes)
{
    static const struct column columns[] = {
        {"NODE", "name", format_plain},
        {"FAILURES", "failures", format_plain, COLUMN_RIGHT},
        {"REPEATED", "repeated_failures", format_if_any, COLUMN_RIGHT | COLUMN_OPTIONAL},
        {"JOBS", "jobs", format_plain, COLUMN_RIGHT},
        {"LOST", "lost_seconds", format_time, COLUMN_RIGHT},
        {"DOWN", "down_seconds", format_time, COLUMN_RIGHT},
        {"LAST", "last_failure", format_age, COLUMN_RIGHT},
        {"ITS CAUSE", "last_cause", format_plain, COLUMN_NOTE},
        {NULL},
    };
    print_worst(columns, nodes, "nodes");
}

static void print_jobs(const json_t *jobs)
{
    const struct column columns[] = {
        {"JOB", "name", format_plain},
        {"USER", NULL, job_table_owner_formatter(jobs), COLUMN_OPTIONAL},
        {"GOODPUT", "goodput", format_goodput, COLUMN_RIGHT},
        {"FAILURES", "failures", format_plain, COLUMN_RIGHT},
        {"LOST", "lost_seconds", format_time, COLUMN_RIGHT},
        {"STEPS LOST", "lost_steps", format_if_any, COLUMN_RIGHT | COLUMN_OPTIONAL, 2},
        {"DOWN", "down_seconds", format_time, COLUMN_RIGHT},
        {"RESTORES", "restore_seconds", format_time, COLUMN_RIGHT, 1},
        {"STALLS", "stall_seconds", format_time, COLUMN_RIGHT},
        {"NOTE", NULL, job_health_crash_loop, COLUMN_OPTIONAL | COLUMN_NOTE},
        {NULL},
    };
    print_worst(columns, jobs, "jobs");
}

static void print_launches(const json_t *launches)
{
    static const struct column columns[] = {
        {"STARTED", "started", format_local_time},
        {"SCHEDULER'S ID", "scheduler_job", format_plain, COLUMN_OPTIONAL, 2},
        {"RAN", "run_seconds", format_time, COLUMN_RIGHT},
        {"RESTORE", "restore_seconds", format_time, COLUMN_RIGHT, 1},
        {"LOST", "lost_seconds", format_time, COLUMN_RIGHT},
        {"STEPS LOST", "lost_steps", format_if_any, COLUMN_RIGHT | COLUMN_OPTIONAL, 3},
        {"THEN DOWN", "down_seconds", format_time, COLUMN_RIGHT},
        {"WHY IT ENDED", NULL, format_ending, COLUMN_NOTE},
        {NULL},
    };
    table_print_section(columns, launches);
}

void report_view_print(const json_t *report)
{
    static const struct column fields[] = {
        {"Goodput", NULL, format_total},
        {"Failures", NULL, format_failures},
        {"Work lost", "lost_seconds", format_time},
        {"Down", "down_seconds", format_time},
        {"Restoring", "restore_seconds", format_time},
        {"Stalled by saves", "stall_seconds", format_time},
        {NULL},
    };
    const json_t *jobs = json_object_get(report, "jobs");
    printf(json_array_size(jobs) ? "Since %s\n" : "No launch to report since %s.\n",
           format_local_time(json_object_get(report, "since")).text);
    if (json_array_size(jobs) == 0)
        return;
    table_print_record(fields, json_object_get(report, "total"));
    print_nodes(json_object_get(report, "nodes"));
    print_jobs(jobs);
    if (json_array_size(jobs) == 1)
        print_launches(json_object_get(json_array_get(jobs, 0), "history"));
}
