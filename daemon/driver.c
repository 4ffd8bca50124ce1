#include "daemon/driver.h"

#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <syslog.h>
#include <unistd.h>

#include "common/checksum.h"
#include "common/clock.h"
#include "common/scope.h"
#include "daemon/archive/archive.h"
#include "daemon/base/memory.h"
#include "daemon/core/core.h"
#include "daemon/io/log.h"
#include "daemon/io/pool.h"
#include "daemon/lane.h"
#include "daemon/model/event.h"
#include "daemon/model/layout.h"
#include "daemon/model/query.h"
#include "daemon/model/task.h"
#include "daemon/net/clients.h"
#include "daemon/net/links.h"
#include "daemon/net/transfer.h"
#include "daemon/store/perform.h"

enum {
    THREADS_PER_POOL = 32,
    /* A tick that is this late shows that the loop has stood still. */
    STALL_MS = 50,
};

static const char *const lane_names[LANE_COUNT] = {
    [LANE_QUICK] = "epochd-quick",     [LANE_BULK] = "epochd-bulk",     [LANE_SAVE] = "epochd-save",
    [LANE_ARCHIVE] = "epochd-archive", [LANE_NETWORK] = "epochd-fetch",
};

static void send_to_peer(struct driver *driver, const struct action *action)
{
    if (action->node == driver->store->node)
        array_append(driver->loopback, driver->loopback_count, action->message);
    else
        links_send(driver->network->links, action->node, action->text, action->message);
}

static void query_answered(void *context, struct query *query)
{
    driver_feed(context, &(struct event){.kind = EVENT_QUERY_DONE, .query = query});
}

void driver_give_up(const char *why)
{
    log_write(LOG_ERR, "%s", why);
    _exit(EXIT_FAILURE);
}

/* As safe as a crash, and systemd need not know. /proc/self/exe would rename the process. */
static void restart(const struct driver *driver)
{
    scoped_memory char *program = realpath("/proc/self/exe", NULL);
    if (program)
        execv(program, driver->arguments);
    driver_give_up("this node has a new identity; start epochd again");
}

/* By job and user, so that a small save is never queued behind a large one or a crowd. */
static void submit(const struct driver *driver, struct task *task)
{
    const struct job *job = &task->job;
    uint64_t number = XXH3_64bits_withSeed(job->key.text, strlen(job->key.text), job->uid) | 1;
    pool_submit_for(driver->pools[lane_of(task)], task, job->uid, number);
}

static void perform(struct driver *driver, const struct action *action)
{
    switch (action->kind) {
    case ACTION_READY:
        driver->on_ready(driver->owner);
        break;
    case ACTION_FAILED:
        driver_give_up(action->text);
        break;
    case ACTION_RESTART:
        restart(driver);
        break;
    case ACTION_WINDING_DOWN:
        driver->on_winding_down(driver->owner);
        driver->catalog->interrupt(driver->catalog);
        break;
    case ACTION_STOPPED_SHORT:
        driver_give_up("stopped with work unfinished; what was committed is safe on the nodes");
        break;
    case ACTION_STOPPED:
        driver->finished = true;
        break;
    case ACTION_SEND:
        clients_send(driver->clients, action->connection, action->message,
                     action->lends_fd ? fcntl(action->fd, F_DUPFD_CLOEXEC, 0) : action->fd);
        break;
    case ACTION_CLOSE:
        clients_close(driver->clients, action->connection);
        break;
    case ACTION_SEND_TO_PEER:
        send_to_peer(driver, action);
        break;
    case ACTION_RUN_TASK:
        submit(driver, action->task);
        break;
    case ACTION_RUN_QUERY:
        action->query->answered = query_answered;
        action->query->context = driver;
        driver->catalog->submit(driver->catalog, action->query);
        break;
    case ACTION_LOG:
        log_about(action->priority, &action->subject, action->text);
        break;
    }
    free(action->text);
    free(action->subject.job);
}

static void step(struct driver *driver, const struct event *event)
{
    struct moment now = {clock_steady_ms(), clock_read_ms(CLOCK_REALTIME)};
    driver->deadline_ms = core_step(driver->core, event, now);
    /* Only the last step's word counts: a message still on its way may bring new work. */
    driver->finished = false;
    for (struct action action; core_next_action(driver->core, &action);)
        perform(driver, &action);
}

static void do_nothing(uv_timer_t *timer)
{
    (void)timer;
}

void driver_feed(void *context, const struct event *event)
{
    struct driver *driver = context;
    step(driver, event);
    for (size_t i = 0; i < driver->loopback_count; i++) {
        struct blob message = driver->loopback[i];
        step(driver, &(struct event){.kind = EVENT_PEER_MESSAGE,
                                     .node = driver->store->node,
                                     .data = message.data,
                                     .size = message.size});
        free(message.data);
    }
    driver->loopback_count = 0;

    int64_t wait_ms = driver->finished ? 0 : driver->deadline_ms - clock_steady_ms();
    /* It repeats because libuv may run it just before it blocks, and then block for good. */
    uv_timer_start(&driver->wake, do_nothing, wait_ms > 0 ? (uint64_t)wait_ms + 1 : 0, 1);
}

/*
 * After a stall every worker seems silent until the input has been read. So the timer only wakes
 * the loop, and the tick comes from here, after a poll. The stall may have been within that poll,
 * from which libuv returns with nothing read after a SIGSTOP, so a late tick waits for one more.
 */
static void tick(uv_check_t *check)
{
    struct driver *driver = check->data;
    int64_t late_ms = clock_steady_ms() - driver->deadline_ms;
    driver->tick_put_off = late_ms >= STALL_MS && !driver->tick_put_off;
    if (late_ms >= 0 && !driver->tick_put_off)
        driver_feed(driver, &(struct event){.kind = EVENT_TICK});
}

static void run_task(void *context, void *item)
{
    const struct driver *driver = context;
    struct task *task = item;
    if (task->kind == TASK_FETCH_PART)
        transfers_fetch(driver->network->transfers, task);
    else if (task_is_on_archive(task))
        archive_perform(driver->archive, task);
    else
        store_perform(driver->store, task);
}

static void task_finished(void *context, void *task)
{
    driver_feed(context, &(struct event){.kind = EVENT_TASK_DONE, .task = task});
}

void driver_start(struct driver *driver, uv_loop_t *loop)
{
    for (size_t i = 0; i < LANE_COUNT; i++) {
        driver->pools[i] =
            pool_open(loop, lane_names[i], THREADS_PER_POOL, run_task, task_finished, driver);
        if (i >= LANE_SAVE)
            pool_lower_priority(driver->pools[i]);
    }
    uv_timer_init(loop, &driver->wake);
    uv_check_init(loop, &driver->tick);
    driver->tick.data = driver;
    uv_check_start(&driver->tick, tick);
    driver_feed(driver, &(struct event){.kind = EVENT_START});
}

void driver_close(struct driver *driver)
{
    uv_close((uv_handle_t *)&driver->tick, NULL);
    uv_close((uv_handle_t *)&driver->wake, NULL);
    for (size_t i = 0; i < LANE_COUNT; i++)
        pool_close(driver->pools[i]);
    free(driver->loopback);
}
