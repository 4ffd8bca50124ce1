#include "client/cli/terminal/progress.h"

#include <unistd.h>

#include "client/cli/terminal/cell.h"
#include "common/clock.h"

enum {
    /* So that it does not appear in a command that is quick. */
    FIRST_MS = 500,
    EVERY_MS = 200,
    BAR_WIDTH = 20,
};

/* There is one standard error, and so one progress line. */
static struct progress {
    const char *activity;
    int64_t began_ms, due_ms;
    uint64_t done, total;
    bool copying;
    int width; /* of what the terminal shows of it */
} progress;

void progress_begin(const char *activity)
{
    int64_t now_ms = clock_steady_ms();
    progress = (struct progress){.activity = isatty(STDERR_FILENO) ? activity : NULL,
                                 .began_ms = now_ms,
                                 .due_ms = now_ms + (progress.width ? 0 : FIRST_MS),
                                 .width = progress.width};
}

void progress_restart(void)
{
    progress_begin(progress.activity);
}

static struct cell describe(void)
{
    struct cell line = cell_of(STYLE_PLAIN, "%s", progress.activity);
    if (progress.copying)
        line = cell_of(STYLE_PLAIN, "Copied %s of %s", cell_of_size((int64_t)progress.done).text,
                       cell_of_size((int64_t)progress.total).text);
    if (progress.total) {
        double share =
            progress.done < progress.total ? (double)progress.done / (double)progress.total : 1;
        cell_append(&line, " %s %d%%", cell_of_bar(share, BAR_WIDTH).text, (int)(share * 100));
    }
    cell_append(&line, ", %s",
                cell_of_seconds((clock_steady_ms() - progress.began_ms) / 1000).text);
    return line;
}

/* With only returns and spaces, which even TERM=dumb supports. */
static void overwrite(const char *text)
{
    /* In the background it would write over the shell's prompt. */
    pid_t foreground = tcgetpgrp(STDERR_FILENO);
    struct printer printer = printer_for(stderr);
    printer.full_screen = true;
    printer.width--;
    if (foreground < 0 || foreground == getpgrp()) {
        fputc('\r', stderr);
        printer_put(&printer, STYLE_PLAIN, text);
        int left_over = progress.width > printer.written ? progress.width - printer.written : 0;
        fprintf(stderr, "%*s%s", left_over, "", *text ? "" : "\r");
    }
    progress.width = printer.written;
}

void progress_tick(void)
{
    if (!progress.activity || clock_steady_ms() < progress.due_ms)
        return;
    progress.due_ms = clock_steady_ms() + EVERY_MS;
    overwrite(describe().text);
}

void progress_set(uint64_t done, uint64_t total)
{
    progress.done = done;
    progress.total = total;
    progress_tick();
}

void progress_set_copied(uint64_t bytes, uint64_t total_bytes)
{
    if (!progress.copying)
        progress.due_ms = 0;
    progress.copying = true;
    progress_set(bytes, total_bytes);
}

void progress_clear(void)
{
    if (progress.width)
        overwrite("");
}
