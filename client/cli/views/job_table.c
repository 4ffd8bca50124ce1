#include "client/cli/views/job_table.h"

#include <unistd.h>

#include "client/cli/json/field.h"
#include "client/cli/results/job_json.h"
#include "client/cli/terminal/table.h"
#include "client/cli/views/format.h"
#include "client/cli/views/job_health.h"

static struct cell format_nothing(const json_t *job)
{
    (void)job;
    return cell_empty();
}

formatter *job_table_owner_formatter(const json_t *jobs)
{
    for (size_t i = 0; i < json_array_size(jobs); i++)
        if (number_of(json_array_get(jobs, i), "uid") != geteuid())
            return format_owner;
    return format_nothing;
}

struct cell job_table_ranks(const json_t *job)
{
    if (!job_json_is_live(job))
        return cell_empty();
    return cell_of(job_health_ranks(job).style, "%lld/%lld", number_of(job, "workers"),
                   number_of(job, "world_size"));
}

struct cell job_table_copies(const json_t *job)
{
    if (!has_value(job, "copies"))
        return cell_empty();
    json_int_t copies = number_of(job, "copies");
    json_int_t wanted = number_of(job, "wanted_copies");
    bool is_elsewhere = is_true(job, "archived") || number_of(job, "volatile_copies");
    struct cell cell = cell_of(copies < wanted ? STYLE_WARNING : STYLE_PLAIN, "%s", "");
    if (copies || !is_elsewhere)
        cell_append(&cell, copies < wanted ? "%lld of %lld" : "%lld", copies, wanted);
    if (is_true(job, "archived"))
        cell_append(&cell, copies ? " + archive" : "archive");
    if (number_of(job, "volatile_copies"))
        cell_append(&cell, *cell.text ? " + memory" : "memory");
    if (!copies && is_elsewhere)
        cell_append(&cell, " only");
    return cell;
}

struct cell job_table_staged(const json_t *job)
{
    const json_t *staged = json_object_get(job, "staged");
    if (!json_is_object(staged))
        return cell_empty();
    struct cell cell = cell_of(STYLE_PLAIN, "epoch %lld", number_of(staged, "epoch"));
    if (has_value(staged, "step"))
        cell_append(&cell, ", step %lld", number_of(staged, "step"));
    return cell;
}

void job_table_print(const json_t *jobs)
{
    struct column columns[] = {
        {"JOB", "name", format_plain},
        {"USER", NULL, job_table_owner_formatter(jobs), COLUMN_OPTIONAL},
        {"STATE", "state", format_state},
        {"RANKS", NULL, job_table_ranks, COLUMN_RIGHT | COLUMN_OPTIONAL, 1},
        {"SAFETY", NULL, job_health_safety},
        {"SAVED", "saved", format_age, COLUMN_RIGHT},
        {"EPOCH", "saved_epoch", format_epoch, COLUMN_RIGHT},
        {"STEP", "saved_step", format_plain, COLUMN_RIGHT | COLUMN_OPTIONAL},
        {"STAGED", NULL, job_table_staged, COLUMN_OPTIONAL},
        {"COPIES", NULL, job_table_copies},
        {"SIZE", "bytes", format_size, COLUMN_RIGHT, 2},
        {"NOTE", NULL, job_health_note, COLUMN_OPTIONAL | COLUMN_NOTE},
        {NULL},
    };
    table_print(columns, jobs, "No jobs.");
}
