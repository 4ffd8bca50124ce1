#include "client/cli/commands/top.h"

#include <limits.h>

#include "client/cli/results/result.h"
#include "client/cli/terminal/format.h"
#include "client/cli/terminal/screen.h"
#include "client/cli/views/dashboard.h"

enum {
    REFRESH_MS = 1000,
    /* After a slow answer it rests this many times as long, so it never keeps a daemon busy. */
    REST_FACTOR = 4,
    LONGEST_REST_MS = 10 * 1000,
    SLOW_ANSWER_MS = 2000,
};

struct top {
    struct invocation *invocation;
    struct screen screen;
    struct dashboard dashboard;
    json_t *node, *jobs;
    struct error trouble, warning;
    int64_t asked_ms, painted_ms;
    bool quit;
};

static void draw(struct printer *printer, void *context)
{
    struct top *top = context;
    top->dashboard.node = top->node;
    top->dashboard.jobs = top->jobs;
    top->dashboard.trouble = top->trouble.text;
    top->dashboard.warning = top->warning.text;
    dashboard_draw(printer, &top->dashboard);
    top->painted_ms = clock_steady_ms();
}

static void obey(struct top *top, int key)
{
    struct dashboard *dashboard = &top->dashboard;
    switch (key) {
    case 'q':
    case 'Q':
    case SCREEN_GONE:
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
        dashboard->scroll -= dashboard->room;
        break;
    case SCREEN_PAGE_DOWN:
    case ' ':
        dashboard->scroll += dashboard->room;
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

static void serve_user(struct top *top, int64_t until_ms)
{
    for (int key = SCREEN_STALE; !top->quit && key != SCREEN_NOTHING;) {
        int64_t left_ms = until_ms - clock_steady_ms();
        if ((key = screen_next(&top->screen, left_ms > 0 ? (int)left_ms : 0)) != SCREEN_NOTHING)
            obey(top, key);
    }
}

/* The channel calls this while it waits, so the keys work however slow the daemon is. */
static int serve_meanwhile(void *context)
{
    struct top *top = context;
    int64_t now_ms = clock_steady_ms();
    if (now_ms - top->asked_ms >= SLOW_ANSWER_MS && now_ms - top->painted_ms >= REFRESH_MS) {
        error_set(&top->trouble, ERROR_TIMEOUT, "Waiting for epochd to answer, for %s",
                  cell_of_seconds((now_ms - top->asked_ms) / 1000).text);
        screen_paint(draw, top);
    }
    serve_user(top, 0);
    return top->quit;
}

/* A warning on standard error would tear the picture. */
static void collect(void *owner, const pb_Reply *message)
{
    struct top *top = owner;
    if (message->which_body == pb_Reply_warning_tag)
        error_set(&top->warning, ERROR_UNAVAILABLE, "%s", message->warning.text);
    reply_rows_add(top->invocation->rows, message);
}

/* What cannot be had stays as it last was. */
static bool renew(struct top *top, json_t **kept, gatherer *gather, struct error *error)
{
    json_t *fresh = gather(top->invocation, error);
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
        !renew(top, &top->node, inspect_node, error) ||
        !renew(top, &top->jobs, inspect_jobs, error))
        return false;
    top->dashboard.as_of = timestamp_now();
    top->trouble = (struct error){0};
    return true;
}

bool top_watch(struct invocation *invocation, struct error *error)
{
    struct top top = {invocation, .dashboard.as_of = timestamp_now()};
    if (!screen_open(&top.screen, error))
        return false;
    struct channel_options *options = &invocation->channel->options;
    options->on_message = collect;
    options->interrupted = serve_meanwhile;
    options->owner = options->context = &top;

    bool denied = false;
    while (!top.quit) {
        top.asked_ms = clock_steady_ms();
        bool answered = refresh(&top, error);
        if ((denied = !answered && !top.jobs && error->code == ERROR_DENIED) || top.quit)
            break;
        if (!answered)
            error_set(&top.trouble, error->code, "Trying again: %s", error->text);
        screen_paint(draw, &top);
        int64_t rest_ms = answered ? REST_FACTOR * (clock_steady_ms() - top.asked_ms) : 0;
        rest_ms = rest_ms < LONGEST_REST_MS ? rest_ms : LONGEST_REST_MS;
        /* On the second, so that the clock and the timelines move evenly. */
        rest_ms += REFRESH_MS - (clock_read_ms(CLOCK_REALTIME) + rest_ms) % REFRESH_MS;
        serve_user(&top, clock_steady_ms() + rest_ms);
    }
    screen_close(&top.screen);
    *options = invocation->connection;
    json_decref(top.node);
    json_decref(top.jobs);
    return !denied;
}

void top_show(const json_t *result)
{
    struct printer printer = printer_for(stdout);
    dashboard_draw(&printer, &(struct dashboard){result, json_object_get(result, "jobs"), "", "",
                                                 timestamp_now()});
}
