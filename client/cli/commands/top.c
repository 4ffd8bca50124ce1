/*
 * On a terminal, `top` is a live view. It takes over the screen (terminal/screen.c), and then,
 * about once a second until the user quits:
 *
 *   1. Asks the daemon for this node's status, and for each job with its events.
 *   2. Draws them (views/dashboard.c).
 *   3. Handles keys until the next round. They also work during 1, through on_wait().
 *
 * Without a terminal, or with --json, it asks once and prints the result like any other command.
 *
 * What can fail:
 *   - The daemon is slow. The last answer stays, faded, below a line that says how long we have
 *     waited. The next round comes later, to spare the daemon.
 *   - A request fails, or the connection is lost. The last answer stays likewise, with the error,
 *     and each round tries again, on a new connection if need be.
 *   - Permission is denied before any list of jobs has come. That ends it, with the error.
 *   - A signal ends or suspends the process. The terminal is restored first.
 */
#include "client/cli/commands/top.h"

#include <limits.h>

#include "client/cli/invocation/requests.h"
#include "client/cli/json/timestamp.h"
#include "client/cli/results/reply_rows.h"
#include "client/cli/terminal/cell.h"
#include "client/cli/terminal/screen.h"
#include "client/cli/views/dashboard.h"

enum {
    REFRESH_MS = 1000,
    /* After a slow answer it pauses this many times as long, so it never keeps a daemon busy. */
    PAUSE_FACTOR = 4,
    MAX_PAUSE_MS = 10 * 1000,
    SLOW_ANSWER_MS = 2000,
};

struct top {
    struct invocation *invocation;
    struct screen screen;
    struct dashboard dashboard;
    json_t *node, *jobs;
    struct error stale_reason, warning;
    int64_t asked_ms, painted_ms;
    bool quit;
};

static void draw(struct printer *printer, void *context)
{
    struct top *top = context;
    top->dashboard.node = top->node;
    top->dashboard.jobs = top->jobs;
    top->dashboard.stale_reason = top->stale_reason.text;
    top->dashboard.warning = top->warning.text;
    dashboard_draw(printer, &top->dashboard);
    top->painted_ms = clock_steady_ms();
}

static void handle_key(struct top *top, int key)
{
    struct dashboard *dashboard = &top->dashboard;
    switch (key) {
    case 'q':
    case 'Q':
    case SCREEN_CLOSED:
        top->quit = true;
        return;
    case SCREEN_UP:
    case 'k':
        dashboard->scroll--;
        break;
    case SCREEN_DOWN:
    case 'j':
        dashboard->scroll++;
        break;
    case SCREEN_PAGE_UP:
        dashboard->scroll -= dashboard->visible_lines;
        break;
    case SCREEN_PAGE_DOWN:
    case ' ':
        dashboard->scroll += dashboard->visible_lines;
        break;
    case SCREEN_HOME:
    case SCREEN_END:
        dashboard->scroll = key == SCREEN_HOME ? 0 : INT_MAX;
        break;
    case '+':
    case '=':
    case '-':
        dashboard->scale += key == '-' ? 1 : -1;
        dashboard->zoomed = true;
        break;
    case '0':
        dashboard->zoomed = false;
        dashboard->scale = 0;
        break;
    default:
        break;
    }
    screen_paint(draw, top);
}

static void handle_keys_until(struct top *top, int64_t until_ms)
{
    for (int key = SCREEN_REPAINT; !top->quit && key != SCREEN_NOTHING;) {
        int64_t left_ms = until_ms - clock_steady_ms();
        if ((key = screen_next_key(&top->screen, left_ms > 0 ? (int)left_ms : 0)) != SCREEN_NOTHING)
            handle_key(top, key);
    }
}

/* The channel calls this while it waits, so the keys work however slow the daemon is. */
static int on_wait(void *context)
{
    struct top *top = context;
    int64_t now_ms = clock_steady_ms();
    if (now_ms - top->asked_ms >= SLOW_ANSWER_MS && now_ms - top->painted_ms >= REFRESH_MS) {
        error_set(&top->stale_reason, ERROR_TIMEOUT, "Waiting for epochd to answer, for %s",
                  cell_of_seconds((now_ms - top->asked_ms) / 1000).text);
        screen_paint(draw, top);
    }
    handle_keys_until(top, 0);
    return top->quit;
}

/* A warning on standard error would garble the screen. */
static void on_message(void *owner, const pb_Reply *message)
{
    struct top *top = owner;
    if (message->which_body == pb_Reply_warning_tag)
        error_set(&top->warning, ERROR_UNAVAILABLE, "%s", message->warning.text);
    reply_rows_add(top->invocation->rows, message);
}

/* If the request fails, the last answer stays. */
static bool update(struct top *top, json_t **kept, requester *request, struct error *error)
{
    json_t *fresh = request(top->invocation, error);
    if (fresh) {
        json_decref(*kept);
        *kept = fresh;
    }
    return fresh != NULL;
}

static bool refresh(struct top *top, struct error *error)
{
    struct channel *channel = top->invocation->channel;
    top->warning = (struct error){0};
    if ((channel->broken.code && !channel_reopen(channel, error)) ||
        !update(top, &top->node, requests_node_status, error) ||
        !update(top, &top->jobs, requests_job_details, error))
        return false;
    top->dashboard.as_of = timestamp_now();
    top->stale_reason = (struct error){0};
    return true;
}

static bool run_interactive(struct invocation *invocation, struct error *error)
{
    struct top top = {invocation, .dashboard.as_of = timestamp_now()};
    if (!screen_open(&top.screen, error))
        return false;
    struct channel_options *options = &invocation->channel->options;
    options->on_message = on_message;
    options->interrupted = on_wait;
    options->owner = options->context = &top;

    bool denied = false;
    while (!top.quit) {
        top.asked_ms = clock_steady_ms();
        bool answered = refresh(&top, error);
        if ((denied = !answered && !top.jobs && error->code == ERROR_DENIED) || top.quit)
            break;
        if (!answered)
            error_set(&top.stale_reason, error->code, "Trying again: %s", error->text);
        screen_paint(draw, &top);
        int64_t pause_ms = answered ? PAUSE_FACTOR * (clock_steady_ms() - top.asked_ms) : 0;
        pause_ms = pause_ms < MAX_PAUSE_MS ? pause_ms : MAX_PAUSE_MS;
        /* On the second, so that the clock and the timelines move evenly. */
        pause_ms += REFRESH_MS - (clock_read_ms(CLOCK_REALTIME) + pause_ms) % REFRESH_MS;
        handle_keys_until(&top, clock_steady_ms() + pause_ms);
    }
    screen_close(&top.screen);
    *options = invocation->connection;
    json_decref(top.node);
    json_decref(top.jobs);
    return !denied;
}

/* Without a terminal there is one frame. */
static json_t *run(struct invocation *invocation, struct error *error)
{
    json_auto_t *node = requests_node_status(invocation, error);
    json_t *jobs = node ? requests_job_details(invocation, error) : NULL;
    if (!jobs)
        return NULL;
    json_object_set_new(node, "jobs", jobs);
    return json_incref(node);
}

static void print(const json_t *result)
{
    struct printer printer = printer_for(stdout);
    dashboard_draw(&printer, &(struct dashboard){result, json_object_get(result, "jobs"), "", "",
                                                 timestamp_now()});
}

const struct command top_command = {
    .name = "top",
    .usage = "",
    .summary = "watch the node and its jobs, with a timeline of each",
    .details = "Jobs that need attention come first. The arrows, Page Up, Page Down, Home and End "
               "scroll; + and - zoom the timeline, and 0 fits it again; q quits. Without a "
               "terminal, or with --json, it prints once.",
    .options = {OPTION_USER},
    .run = run,
    .print = print,
    .run_interactive = run_interactive,
};
