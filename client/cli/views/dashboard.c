#include "client/cli/views/dashboard.h"

#include <limits.h>

#include "client/cli/json/field.h"
#include "client/cli/json/rows.h"
#include "client/cli/results/job_json.h"
#include "client/cli/terminal/table.h"
#include "client/cli/views/format.h"
#include "client/cli/views/job_health.h"
#include "client/cli/views/job_table.h"
#include "client/cli/views/node_view.h"
#include "client/cli/views/timeline.h"

enum {
    /* For output that is not a terminal. */
    PRINTED_WIDTH = 120,
    /* Columns are dropped to fit a timeline this long. One that is under a third of it is left out.
     */
    WANTED_CELLS = 21,
    SHORTEST_NAME = 8,
    /* In fewer lines than these, the jobs get those of the summary, and then of the footer. */
    LINES_FOR_SUMMARY = 10,
    LINES_FOR_FOOTER = 5,
    /* Ranks wait for one another at every save, which should not make the rows jump. */
    BRIEF_WAIT_SECONDS = 3,
    BAR_WIDTH = 10,
};

/* If the bounds cross, the lower holds. */
static int clamp(int value, int lowest, int highest)
{
    value = value < highest ? value : highest;
    return value > lowest ? value : lowest;
}

static void put_right(struct printer *printer, enum style style, const char *text)
{
    int column = printer->width - printer_measure(printer, text);
    if (printer->full_screen && column > printer->column) {
        printer->column = column;
        printer_put(printer, style, text);
    }
}

static void put_header(struct printer *printer, const struct dashboard *dashboard)
{
    const json_t *node = dashboard->node;
    size_t live = 0;
    size_t troubled = 0;
    for (size_t i = 0; i < json_array_size(dashboard->jobs); i++) {
        live += job_json_is_live(json_array_get(dashboard->jobs, i));
        troubled += job_health_needs_attention(json_array_get(dashboard->jobs, i));
    }
    printer_put(printer, STYLE_TITLE, node ? text_of(node, "node") : "epochd");
    printer->column += TABLE_GAP;
    if (dashboard->jobs)
        printer_put(printer, STYLE_PLAIN,
                    cell_of(STYLE_PLAIN, "%s, %zu running%s",
                            cell_of_count((int64_t)json_array_size(dashboard->jobs), "job").text,
                            live, troubled ? ", " : "")
                        .text);
    if (troubled)
        printer_put(printer, STYLE_BAD, cell_of(STYLE_BAD, "%zu in trouble", troubled).text);
    char clock[32] = "";
    struct tm local;
    if (localtime_r(&dashboard->as_of, &local))
        strftime(clock, sizeof clock, *dashboard->stale_reason ? "as of %T" : "%T", &local);
    put_right(printer, *dashboard->stale_reason ? STYLE_BAD : STYLE_FAINT, clock);
    printer_end_line(printer);
}

static void put_gauge(struct printer *printer, const char *label, json_int_t used, json_int_t total,
                      struct cell text)
{
    printer_put(printer, STYLE_FAINT, label);
    printer->column = (int)sizeof "Snapshots ";
    printer_put(printer, text.style == STYLE_PLAIN ? STYLE_NOTABLE : text.style,
                cell_of_bar(total ? (double)used / (double)total : 0, BAR_WIDTH).text);
    printer->column += TABLE_GAP;
    printer_put_line(printer, text.style, text.text);
}

static void put_summary(struct printer *printer, const json_t *node)
{
    json_int_t total = number_of(node, "disk_total_bytes");
    printer_put(printer, STYLE_FAINT, "This node");
    printer->column += TABLE_GAP;
    printer_put_line(printer, STYLE_PLAIN,
                     cell_of(STYLE_PLAIN, "%s, %s in flight, up for %s",
                             cell_of_count(number_of(node, "workers"), "worker").text,
                             cell_of_count(number_of(node, "saves_in_flight"), "save").text,
                             cell_of_seconds(number_of(node, "uptime_seconds")).text)
                         .text);
    put_gauge(printer, "Disk", total - number_of(node, "disk_free_bytes"), total,
              node_view_format_disk(node));
    put_gauge(printer, "Snapshots", number_of(node, "snapshot_bytes"),
              number_of(node, "snapshot_budget_bytes"), node_view_format_snapshots(node));
}

static int urgency_of(const json_t *job)
{
    return 4 * job_health_needs_attention(job) + 2 * job_json_is_live(job) +
           !has_text(job, "state", "finished");
}

static int most_urgent_first(const void *left, const void *right)
{
    int order = urgency_of(*(json_t *const *)right) - urgency_of(*(json_t *const *)left);
    return order ? order : rows_compare_names(left, right);
}

struct geometry {
    struct table table;
    struct timeline timeline;
};

static struct geometry fit_geometry(const struct printer *printer, const struct column *columns,
                                    struct dashboard *dashboard)
{
    int width = printer->terminal ? printer->width : PRINTED_WIDTH;
    struct table table = table_measure(printer, columns, dashboard->jobs);
    int *name = &table.widths[0];
    if (printer->terminal) {
        *name = clamp(*name, 0, clamp(width / 4, SHORTEST_NAME, width));
        table_fit(&table, width - clamp(width / 4, WANTED_CELLS, width));
    }
    int cells = width - table_width(&table);
    if (!printer->terminal)
        cells = clamp(cells, 2 * WANTED_CELLS, width);
    struct timeline timeline = {dashboard->as_of,
                                cells < WANTED_CELLS / 3 ? 0 : clamp(cells, 0, TIMELINE_MAX_CELLS)};
    /* It stays one step too coarse, or it would change with each save. */
    int fitted = timeline_fit(&timeline, dashboard->jobs);
    if (!dashboard->zoomed && dashboard->scale != fitted + 1)
        dashboard->scale = fitted;
    timeline.scale = dashboard->scale = clamp(dashboard->scale, 0, TIMELINE_SCALES - 1);
    return (struct geometry){table, timeline};
}

/* What is wrong with it now, or else why it ended or restarted, if the timeline shows that. */
static struct cell format_note(const json_t *job, const struct timeline *timeline)
{
    struct cell note = number_of(json_object_get(job, "waiting"), "seconds") < BRIEF_WAIT_SECONDS
                           ? job_health_ranks(job)
                           : job_health_note(job);
    cell_join(&note, "; ", cell_of(STYLE_BAD, "%s", text_of(job, "last_failure")));
    bool live = job_json_is_live(job);
    const json_t *events = json_object_get(job, "events");
    const json_t *event = live ? rows_find(events, "kind", "restart") : rows_last(events);
    struct cell loop = job_health_crash_loop(job);
    if (!*note.text && *loop.text) {
        cell_join(&loop, "; the last time, ", format_plain(json_object_get(event, "cause")));
        return loop;
    }
    if (*note.text || !timeline_shows(timeline, event) || !has_value(event, "cause") ||
        !(live || has_text(event, "kind", "end")))
        return note;
    return cell_of(STYLE_FAINT, "%s %s: %s", live ? "restarted" : "ended",
                   format_age(json_object_get(event, "at")).text, text_of(event, "cause"));
}

/* Only the lines from `first`, and before `end`, are written. Gives how many there are in all. */
static int put_jobs(struct printer *printer, const struct geometry *geometry, const json_t *jobs,
                    int first, int end)
{
    int top = printer->line;
    for (size_t i = 0; i < json_array_size(jobs); i++) {
        const json_t *job = json_array_get(jobs, i);
        printer->hidden = printer->line - top < first || printer->line - top >= end;
        if (!printer->hidden) {
            table_put_row(printer, &geometry->table, job);
            timeline_put_job(printer, &geometry->timeline, job);
        }
        printer_end_line(printer);
        struct cell note = format_note(job, &geometry->timeline);
        printer->hidden = printer->line - top < first || printer->line - top >= end;
        table_put_note(printer, &note);
    }
    int count = printer->line - top;
    printer->hidden = false;
    printer->line = top + clamp(count, first, end) - first;
    return count;
}

/* Gives how many lines the jobs have. */
static int put_body(struct printer *printer, struct dashboard *dashboard, int end_line)
{
    const struct column columns[] = {
        {"JOB", "name", format_plain},
        {"USER", NULL, job_table_owner_formatter(dashboard->jobs), COLUMN_OPTIONAL},
        {"STATE", "state", format_state, 0, 1},
        {"RANKS", NULL, job_table_ranks, COLUMN_RIGHT | COLUMN_OPTIONAL, 2},
        {"SAFETY", NULL, job_health_safety},
        {"SAVED", "saved", format_age, COLUMN_RIGHT},
        {"EPOCH", "saved_epoch", format_epoch, COLUMN_RIGHT, 5},
        {"STEP", "saved_step", format_plain, COLUMN_RIGHT | COLUMN_OPTIONAL, 5},
        {"STAGED", NULL, job_table_staged, COLUMN_OPTIONAL, 4},
        {"COPIES", NULL, job_table_copies, 0, 4},
        {"SIZE", "bytes", format_size, COLUMN_RIGHT, 6},
        {NULL},
    };
    struct geometry geometry = fit_geometry(printer, columns, dashboard);
    table_put_row(printer, &geometry.table, NULL);
    timeline_put_axis(printer, &geometry.timeline);
    printer_end_line(printer);

    json_auto_t *jobs = json_copy((json_t *)dashboard->jobs);
    rows_sort(jobs, most_urgent_first);
    int count = put_jobs(printer, &geometry, jobs, 0, 0);
    dashboard->visible_lines = end_line - printer->line;
    dashboard->scroll = clamp(dashboard->scroll, 0, count - dashboard->visible_lines);
    put_jobs(printer, &geometry, jobs, dashboard->scroll,
             dashboard->scroll + dashboard->visible_lines);
    return count;
}

static void put_footer(struct printer *printer, const struct dashboard *dashboard, int count)
{
    int below = count - dashboard->visible_lines - dashboard->scroll;
    struct cell keys = cell_empty();
    if (dashboard->scroll)
        cell_append(&keys, "%s%d  ", printer_glyph("↑", "^"), dashboard->scroll);
    if (below > 0)
        cell_append(&keys, "%s%d more  ", printer_glyph("↓", "v"), below);
    cell_append(&keys, "+/- zoom  q quit");
    int width = printer->width;
    printer->width -= printer->full_screen ? printer_measure(printer, keys.text) + TABLE_GAP : 0;
    timeline_put_legend(printer);
    printer->width = width;
    printer->column = printer->written;
    put_right(printer, below > 0 ? STYLE_PLAIN : STYLE_FAINT, keys.text);
    printer_end_line(printer);
}

void dashboard_draw(struct printer *printer, struct dashboard *dashboard)
{
    int height = printer->full_screen ? printer->height : INT_MAX;
    int end_line = height - (height >= LINES_FOR_FOOTER);
    const char *problem = *dashboard->stale_reason ? dashboard->stale_reason
                                                   : text_of(dashboard->node, "catalog_problem");
    problem = *problem ? problem : text_of(dashboard->node, "archive_problem");
    problem = *problem ? problem : dashboard->warning;
    put_header(printer, dashboard);
    if (dashboard->node && height >= LINES_FOR_SUMMARY)
        put_summary(printer, dashboard->node);
    if ((*problem || height >= LINES_FOR_SUMMARY) && printer->line < end_line)
        printer_put_line(printer, STYLE_BAD, problem);

    int count = 0;
    printer->faded = *dashboard->stale_reason;
    if (printer->line < end_line && json_array_size(dashboard->jobs))
        count = put_body(printer, dashboard, end_line);
    else if (printer->line < end_line && dashboard->jobs)
        printer_put_line(printer, STYLE_PLAIN, "No jobs.");
    printer->faded = false;
    if (count == 0)
        dashboard->scroll = dashboard->visible_lines = 0;
    while (printer->full_screen && printer->line < end_line)
        printer_end_line(printer);
    if (printer->full_screen ? end_line < height : count > 0)
        put_footer(printer, dashboard, count);
}
