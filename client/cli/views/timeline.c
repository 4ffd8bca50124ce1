#include "client/cli/views/timeline.h"

#include "client/cli/json/field.h"
#include "client/cli/json/rows.h"
#include "client/cli/results/result.h"
#include "client/cli/terminal/format.h"
#include "client/cli/views/job_cells.h"
#include "common/scope.h"

enum {
    CELLS_PER_TICK = 10,
    FITTED_EVENTS = 8,
};

/* The labels of the ticks count in these units. */
static const struct scale {
    int seconds_per_cell, units_per_tick;
    char unit;
} scales[TIMELINE_SCALES] = {
    {1, 10, 's'},   {3, 30, 's'},  {6, 1, 'm'},    {12, 2, 'm'},   {30, 5, 'm'},   {90, 15, 'm'},
    {180, 30, 'm'}, {360, 1, 'h'}, {1080, 3, 'h'}, {2160, 6, 'h'}, {8640, 1, 'd'}, {60480, 7, 'd'},
};

/* Of two in one cell, the later in this list shows. */
enum mark {
    MARK_NONE,
    MARK_FORGOTTEN,
    MARK_RUNNING,
    MARK_COMMIT,
    MARK_START,
    MARK_END,
    MARK_FINISH,
    MARK_FAILURE,
    MARK_RESTART,
};

static const struct {
    const char *fancy, *ascii;
    enum style style;
    const char *kind, *meaning;
} marks[] = {
    [MARK_NONE] = {" ", " ", STYLE_PLAIN, ""},
    [MARK_FORGOTTEN] = {"·", ".", STYLE_FAINT, ""},
    [MARK_RUNNING] = {"─", "-", STYLE_FAINT, ""},
    [MARK_COMMIT] = {"•", "o", STYLE_GOOD, "commit", "saved"},
    [MARK_START] = {"▸", ">", STYLE_NOTABLE, "start", "started"},
    [MARK_END] = {"■", "]", STYLE_PLAIN, "end", "ended"},
    [MARK_FINISH] = {"✓", "F", STYLE_GOOD, "finish", "finished"},
    [MARK_FAILURE] = {"×", "x", STYLE_BAD, "failure", "failed"},
    [MARK_RESTART] = {"▲", "R", STYLE_WARNING, "restart", "restarted"},
};

static enum mark mark_of(const json_t *event)
{
    for (size_t mark = MARK_COMMIT; mark < COUNT_OF(marks); mark++)
        if (has_text(event, "kind", marks[mark].kind))
            return (enum mark)mark;
    return MARK_NONE;
}

/*
 * -1 if it is off the left edge. Cells are fixed spans of the clock, so marks move together. An
 * event that another node's clock puts in the future is in the last.
 */
static int cell_of_event(const struct timeline *timeline, const json_t *event)
{
    int span = scales[timeline->scale].seconds_per_cell;
    time_t back = timeline->now / span - timestamp_parse(json_object_get(event, "at")) / span;
    return back >= timeline->cells ? -1 : timeline->cells - 1 - (back > 0 ? (int)back : 0);
}

bool timeline_shows(const struct timeline *timeline, const json_t *event)
{
    return event && cell_of_event(timeline, event) >= 0;
}

static int scale_to_show(struct timeline timeline, const json_t *job)
{
    const json_t *events = json_object_get(job, "events");
    size_t count = json_array_size(events);
    const json_t *oldest =
        json_array_get(events, count > FITTED_EVENTS ? count - FITTED_EVENTS : 0);
    timeline.scale = 0;
    while (timeline.scale + 1 < TIMELINE_SCALES && oldest && !timeline_shows(&timeline, oldest))
        timeline.scale++;
    return timeline.scale;
}

int timeline_fit(const struct timeline *timeline, const json_t *jobs)
{
    int for_all_running = -1;
    int for_any = TIMELINE_SCALES - 1;
    for (size_t i = 0; i < json_array_size(jobs); i++) {
        int scale = scale_to_show(*timeline, json_array_get(jobs, i));
        if (overview_is_live(json_array_get(jobs, i)) && scale > for_all_running)
            for_all_running = scale;
        for_any = scale < for_any ? scale : for_any;
    }
    return for_all_running >= 0 ? for_all_running : for_any;
}

/* Each label ends above the cell that it names. */
void timeline_put_axis(struct printer *printer, const struct timeline *timeline)
{
    const struct scale *scale = &scales[timeline->scale];
    int start = printer->column;
    for (int tick = (timeline->cells - 1) / CELLS_PER_TICK; tick >= 0; tick--) {
        struct cell label =
            tick ? cell_of(STYLE_FAINT, "-%d%c", tick * scale->units_per_tick, scale->unit)
                 : cell_of(STYLE_FAINT, "now");
        int cell = timeline->cells - tick * CELLS_PER_TICK - (int)strlen(label.text);
        if (cell >= 0) {
            printer->column = start + cell;
            printer_put(printer, label.style, label.text);
        }
    }
}

static void raise_cells(enum mark *row, int from, int to, enum mark mark)
{
    for (int cell = from > 0 ? from : 0; cell <= to; cell++)
        row[cell] = mark > row[cell] ? mark : row[cell];
}

static size_t count_commits(const json_t *events)
{
    size_t count = 0;
    for (size_t i = 0; i < json_array_size(events); i++)
        count += mark_of(json_array_get(events, i)) == MARK_COMMIT;
    return count;
}

/* Only the last saves are remembered, and the time before them must not look as if it had none. */
static void plot(const struct timeline *timeline, const json_t *job, enum mark *row)
{
    const json_t *events = json_object_get(job, "events");
    enum mark line = count_commits(events) < LIMIT_PAST_COMMITS ? MARK_RUNNING : MARK_FORGOTTEN;
    int since = -1;
    bool running = false;
    for (size_t i = 0; i < json_array_size(events); i++) {
        enum mark mark = mark_of(json_array_get(events, i));
        int cell = cell_of_event(timeline, json_array_get(events, i));
        if (running)
            raise_cells(row, since, cell, line);
        raise_cells(row, cell, cell, mark);
        since = cell;
        running = mark != MARK_END && mark != MARK_FINISH;
        line = mark == MARK_COMMIT ? MARK_RUNNING : line;
    }
    if (overview_is_live(job))
        raise_cells(row, since, timeline->cells - 1, line);
}

static void put_mark(struct printer *printer, enum mark mark)
{
    if (mark == MARK_NONE)
        printer->column++;
    else
        printer_put(printer, marks[mark].style,
                    printer_glyph(marks[mark].fancy, marks[mark].ascii));
}

void timeline_put_job(struct printer *printer, const struct timeline *timeline, const json_t *job)
{
    enum mark row[TIMELINE_MAX_CELLS] = {MARK_NONE};
    plot(timeline, job, row);
    for (int cell = 0; cell < timeline->cells; cell++)
        put_mark(printer, row[cell]);
}

void timeline_put_legend(struct printer *printer)
{
    static const enum mark order[] = {MARK_COMMIT, MARK_FAILURE, MARK_RESTART,
                                      MARK_START,  MARK_END,     MARK_FINISH};
    for (size_t i = 0; i < COUNT_OF(order); i++) {
        if (printer->column + 2 + printer_measure(printer, marks[order[i]].meaning) >
            printer->width)
            return;
        put_mark(printer, order[i]);
        printer->column++;
        printer_put(printer, STYLE_FAINT, marks[order[i]].meaning);
        printer->column += 2;
    }
}
