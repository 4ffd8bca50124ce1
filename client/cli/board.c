#include "client/cli/board.h"

#include <limits.h>

#include "client/cli/field.h"
#include "client/cli/overview.h"
#include "client/cli/rows.h"
#include "client/cli/safety.h"
#include "client/cli/status.h"
#include "client/cli/table.h"
#include "client/cli/timeline.h"

enum {
    /* For a page that has no width of its own. */
    PRINTED_WIDTH = 120,
    /* Columns give way to a timeline this long. One that is under a third of it is left out. */
    WANTED_CELLS = 21,
    SHORTEST_NAME = 8,
    /* In fewer lines than these, the jobs get those of the summary, and then of the foot. */
    LINES_FOR_SUMMARY = 10,
    LINES_FOR_FOOT = 5,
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

static void put_right(struct page *page, enum tone tone, const char *text)
{
    int column = page->width - page_measure(page, text);
    if (page->framed && column > page->column) {
        page->column = column;
        page_put(page, tone, text);
    }
}

static void put_heading(struct page *page, const struct board *board)
{
    const json_t *node = board->node;
    size_t live = 0;
    size_t troubled = 0;
    for (size_t i = 0; i < json_array_size(board->jobs); i++) {
        live += overview_is_live(json_array_get(board->jobs, i));
        troubled += safety_needs_attention(json_array_get(board->jobs, i));
    }
    page_put(page, TONE_TITLE, node ? text_of(node, "node") : "epochd");
    page->column += TABLE_GAP;
    if (board->jobs)
        page_put(page, TONE_PLAIN,
                 cell_of(TONE_PLAIN, "%s, %zu running%s",
                         cell_of_count((int64_t)json_array_size(board->jobs), "job").text, live,
                         troubled ? ", " : "")
                     .text);
    if (troubled)
        page_put(page, TONE_BAD, cell_of(TONE_BAD, "%zu in trouble", troubled).text);
    char clock[32] = "";
    struct tm local;
    if (localtime_r(&board->as_of, &local))
        strftime(clock, sizeof clock, *board->trouble ? "as of %T" : "%T", &local);
    put_right(page, *board->trouble ? TONE_BAD : TONE_FAINT, clock);
    page_end_line(page);
}

static void put_gauge(struct page *page, const char *label, json_int_t used, json_int_t total,
                      struct cell text)
{
    page_put(page, TONE_FAINT, label);
    page->column = (int)sizeof "Snapshots ";
    page_put(page, text.tone == TONE_PLAIN ? TONE_NOTABLE : text.tone,
             cell_of_bar(total ? (double)used / (double)total : 0, BAR_WIDTH).text);
    page->column += TABLE_GAP;
    page_put_line(page, text.tone, text.text);
}

static void put_summary(struct page *page, const json_t *node)
{
    json_int_t total = number_of(node, "disk_total_bytes");
    page_put(page, TONE_FAINT, "This node");
    page->column += TABLE_GAP;
    page_put_line(page, TONE_PLAIN,
                  cell_of(TONE_PLAIN, "%s, %s in flight, up for %s",
                          cell_of_count(number_of(node, "workers"), "worker").text,
                          cell_of_count(number_of(node, "saves_in_flight"), "save").text,
                          cell_of_seconds(number_of(node, "uptime_seconds")).text)
                      .text);
    put_gauge(page, "Disk", total - number_of(node, "disk_free_bytes"), total,
              status_format_disk(node));
    put_gauge(page, "Snapshots", number_of(node, "snapshot_bytes"),
              number_of(node, "snapshot_budget_bytes"), status_format_snapshots(node));
}

static int urgency_of(const json_t *job)
{
    return 4 * safety_needs_attention(job) + 2 * overview_is_live(job) +
           !has_text(job, "state", "finished");
}

static int most_urgent_first(const void *left, const void *right)
{
    int order = urgency_of(*(json_t *const *)right) - urgency_of(*(json_t *const *)left);
    return order ? order : rows_compare_names(left, right);
}

struct layout {
    struct table table;
    struct timeline timeline;
};

static struct layout lay_out(const struct page *page, const struct field *columns,
                             struct board *board)
{
    int width = page->terminal ? page->width : PRINTED_WIDTH;
    struct table table = table_measure(page, columns, board->jobs);
    int *name = &table.widths[0];
    if (page->terminal) {
        *name = clamp(*name, 0, clamp(width / 4, SHORTEST_NAME, width));
        table_fit(&table, width - clamp(width / 4, WANTED_CELLS, width));
    }
    int cells = width - table_width(&table);
    if (!page->terminal)
        cells = clamp(cells, 2 * WANTED_CELLS, width);
    struct timeline timeline = {
        board->as_of, cells < WANTED_CELLS / 3 ? 0 : clamp(cells, 0, TIMELINE_MOST_CELLS)};
    /* It stays one step too coarse, or it would flip to and fro with each save. */
    int fitted = timeline_fit(&timeline, board->jobs);
    if (!board->zoomed && board->scale != fitted + 1)
        board->scale = fitted;
    timeline.scale = board->scale = clamp(board->scale, 0, TIMELINE_SCALES - 1);
    return (struct layout){table, timeline};
}

/* What is wrong with it now, or else why it ended or restarted, if the timeline shows that. */
static struct cell remark_on(const json_t *job, const struct timeline *timeline)
{
    struct cell remark = number_of(json_object_get(job, "waiting"), "seconds") < BRIEF_WAIT_SECONDS
                             ? safety_format_ranks(job)
                             : overview_note(job);
    cell_join(&remark, "; ", cell_of(TONE_BAD, "%s", text_of(job, "last_failure")));
    bool live = overview_is_live(job);
    const json_t *events = json_object_get(job, "events");
    const json_t *event = live ? rows_find(events, "kind", "restart") : rows_last(events);
    if (*remark.text || !timeline_shows(timeline, event) || !has_value(event, "cause") ||
        !(live || has_text(event, "kind", "end")))
        return remark;
    return cell_of(TONE_FAINT, "%s %s: %s", live ? "restarted" : "ended",
                   format_age(json_object_get(event, "at")).text, text_of(event, "cause"));
}

/* Only the lines from `first`, and before `end`, are written. Gives how many there are in all. */
static int put_jobs(struct page *page, const struct layout *layout, const json_t *jobs, int first,
                    int end)
{
    int top = page->line;
    for (size_t i = 0; i < json_array_size(jobs); i++) {
        const json_t *job = json_array_get(jobs, i);
        page->hidden = page->line - top < first || page->line - top >= end;
        if (!page->hidden) {
            table_put_row(page, &layout->table, job);
            timeline_put_job(page, &layout->timeline, job);
        }
        page_end_line(page);
        struct cell remark = remark_on(job, &layout->timeline);
        page->hidden = page->line - top < first || page->line - top >= end;
        table_put_note(page, &remark);
    }
    int count = page->line - top;
    page->hidden = false;
    page->line = top + clamp(count, first, end) - first;
    return count;
}

/* Gives how many lines the jobs have. */
static int put_body(struct page *page, struct board *board, int end_line)
{
    const struct field columns[] = {
        {"JOB", "name", format_plain},
        {"USER", NULL, overview_owner_column(board->jobs), FIELD_OPTIONAL, 3},
        {"STATE", "state", format_state, 0, 1},
        {"RANKS", NULL, overview_ranks, FIELD_RIGHT | FIELD_OPTIONAL, 2},
        {"SAFETY", NULL, safety_format},
        {"SAVED", "saved", format_age, FIELD_RIGHT},
        {"EPOCH", "saved_epoch", format_epoch, FIELD_RIGHT, 5},
        {"STEP", "saved_step", format_plain, FIELD_RIGHT | FIELD_OPTIONAL, 5},
        {"COPIES", NULL, overview_copies, 0, 4},
        {"SIZE", "bytes", format_size, FIELD_RIGHT, 6},
        {NULL},
    };
    struct layout layout = lay_out(page, columns, board);
    table_put_row(page, &layout.table, NULL);
    timeline_put_axis(page, &layout.timeline);
    page_end_line(page);

    json_auto_t *jobs = json_copy((json_t *)board->jobs);
    rows_sort(jobs, most_urgent_first);
    int count = put_jobs(page, &layout, jobs, 0, 0);
    board->room = end_line - page->line;
    board->scroll = clamp(board->scroll, 0, count - board->room);
    put_jobs(page, &layout, jobs, board->scroll, board->scroll + board->room);
    return count;
}

static void put_foot(struct page *page, const struct board *board, int count)
{
    int below = count - board->room - board->scroll;
    struct cell keys = {""};
    if (board->scroll)
        cell_append(&keys, "%s%d  ", page_glyph("↑", "^"), board->scroll);
    if (below > 0)
        cell_append(&keys, "%s%d more  ", page_glyph("↓", "v"), below);
    cell_append(&keys, "+/- zoom  q quit");
    int width = page->width;
    page->width -= page->framed ? page_measure(page, keys.text) + TABLE_GAP : 0;
    timeline_put_legend(page);
    page->width = width;
    page->column = page->written;
    put_right(page, below > 0 ? TONE_PLAIN : TONE_FAINT, keys.text);
    page_end_line(page);
}

void board_draw(struct page *page, struct board *board)
{
    int height = page->framed ? page->height : INT_MAX;
    int end_line = height - (height >= LINES_FOR_FOOT);
    const char *trouble =
        *board->trouble ? board->trouble : text_of(board->node, "catalog_problem");
    trouble = *trouble ? trouble : text_of(board->node, "archive_problem");
    trouble = *trouble ? trouble : board->warning;
    put_heading(page, board);
    if (board->node && height >= LINES_FOR_SUMMARY)
        put_summary(page, board->node);
    if ((*trouble || height >= LINES_FOR_SUMMARY) && page->line < end_line)
        page_put_line(page, TONE_BAD, trouble);

    int count = 0;
    page->faded = *board->trouble;
    if (page->line < end_line && json_array_size(board->jobs))
        count = put_body(page, board, end_line);
    else if (page->line < end_line && board->jobs)
        page_put_line(page, TONE_PLAIN, "No jobs.");
    page->faded = false;
    if (count == 0)
        board->scroll = board->room = 0;
    while (page->framed && page->line < end_line)
        page_end_line(page);
    if (page->framed ? end_line < height : count > 0)
        put_foot(page, board, count);
}
