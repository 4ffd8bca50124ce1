#include "client/cli/views/timeline.h"

#include "client/cli/json/field.h"
#include "client/cli/json/timestamp.h"
#include "client/cli/results/job_json.h"
#include "client/cli/terminal/cell.h"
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
enum symbol {
    SYMBOL_NONE,
    SYMBOL_UNRECORDED,
    SYMBOL_RUNNING,
    SYMBOL_COMMIT,
    SYMBOL_START,
    SYMBOL_END,
    SYMBOL_FINISH,
    SYMBOL_FAILURE,
    SYMBOL_RESTART,
};

static const struct {
    const char *unicode, *ascii;
    enum style style;
    const char *kind, *meaning;
} symbols[] = {
    [SYMBOL_NONE] = {" ", " ", STYLE_PLAIN, ""},
    [SYMBOL_UNRECORDED] = {"·", ".", STYLE_FAINT, ""},
    [SYMBOL_RUNNING] = {"─", "-", STYLE_FAINT, ""},
    [SYMBOL_COMMIT] = {"•", "o", STYLE_GOOD, "commit", "saved"},
    [SYMBOL_START] = {"▸", ">", STYLE_NOTABLE, "start", "started"},
    [SYMBOL_END] = {"■", "]", STYLE_PLAIN, "end", "ended"},
    [SYMBOL_FINISH] = {"✓", "F", STYLE_GOOD, "finish", "finished"},
    [SYMBOL_FAILURE] = {"×", "x", STYLE_BAD, "failure", "failed"},
    [SYMBOL_RESTART] = {"▲", "R", STYLE_WARNING, "restart", "restarted"},
};

static enum symbol symbol_of(const json_t *event)
{
    for (size_t symbol = SYMBOL_COMMIT; symbol < COUNT_OF(symbols); symbol++)
        if (has_text(event, "kind", symbols[symbol].kind))
            return (enum symbol)symbol;
    return SYMBOL_NONE;
}

/*
 * -1 if it is off the left edge. Cells are fixed spans of the clock, so symbols move together. An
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
        if (job_json_is_live(json_array_get(jobs, i)) && scale > for_all_running)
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

static void fill_cells(enum symbol *row, int from, int to, enum symbol symbol)
{
    for (int cell = from > 0 ? from : 0; cell <= to; cell++)
        row[cell] = symbol > row[cell] ? symbol : row[cell];
}

static size_t count_commits(const json_t *events)
{
    size_t count = 0;
    for (size_t i = 0; i < json_array_size(events); i++)
        count += symbol_of(json_array_get(events, i)) == SYMBOL_COMMIT;
    return count;
}

/* Only the last saves are remembered, and the time before them must not look as if it had none. */
static void plot(const struct timeline *timeline, const json_t *job, enum symbol *row)
{
    const json_t *events = json_object_get(job, "events");
    enum symbol line =
        count_commits(events) < LIMIT_PAST_COMMITS ? SYMBOL_RUNNING : SYMBOL_UNRECORDED;
    int since = -1;
    bool running = false;
    for (size_t i = 0; i < json_array_size(events); i++) {
        enum symbol symbol = symbol_of(json_array_get(events, i));
        int cell = cell_of_event(timeline, json_array_get(events, i));
        if (running)
            fill_cells(row, since, cell, line);
        bool has_failed = is_true(json_array_get(events, i), "failed");
        fill_cells(row, cell, cell, has_failed ? SYMBOL_FAILURE : symbol);
        since = cell;
        running = symbol != SYMBOL_END && symbol != SYMBOL_FINISH;
        line = symbol == SYMBOL_COMMIT ? SYMBOL_RUNNING : line;
    }
    if (job_json_is_live(job))
        fill_cells(row, since, timeline->cells - 1, line);
}

static void put_symbol(struct printer *printer, enum symbol symbol)
{
    if (symbol == SYMBOL_NONE)
        printer->column++;
    else
        printer_put(printer, symbols[symbol].style,
                    printer_glyph(symbols[symbol].unicode, symbols[symbol].ascii));
}

void timeline_put_job(struct printer *printer, const struct timeline *timeline, const json_t *job)
{
    enum symbol row[TIMELINE_MAX_CELLS] = {SYMBOL_NONE};
    plot(timeline, job, row);
    for (int cell = 0; cell < timeline->cells; cell++)
        put_symbol(printer, row[cell]);
}

void timeline_put_legend(struct printer *printer)
{
    static const enum symbol order[] = {SYMBOL_COMMIT, SYMBOL_FAILURE, SYMBOL_RESTART,
                                        SYMBOL_START,  SYMBOL_END,     SYMBOL_FINISH};
    for (size_t i = 0; i < COUNT_OF(order); i++) {
        if (printer->column + 2 + printer_measure(printer, symbols[order[i]].meaning) >
            printer->width)
            return;
        put_symbol(printer, order[i]);
        printer->column++;
        printer_put(printer, STYLE_FAINT, symbols[order[i]].meaning);
        printer->column += 2;
    }
}
