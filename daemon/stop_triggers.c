#include "daemon/stop_triggers.h"

#include <signal.h>
#include <unistd.h>

#include "common/scope.h"
#include "daemon/base/memory.h"
#include "daemon/io/log.h"
#include "daemon/io/loop.h"
#include "daemon/model/stats.h"

enum {
    LOOKS_PER_IDLE_TIMEOUT = 10
};

static const int stop_signals[] = {SIGTERM, SIGINT};

struct stop_triggers {
    const struct core *core;
    void (*stop)(void *context);
    void *context;
    bool is_supervised;
    uv_signal_t signals[COUNT_OF(stop_signals)]; /* unless it is supervised */
    uv_poll_t supervisor;                        /* if it is */
    uv_timer_t idle_timer;
    unsigned idle_looks; /* in a row */
    size_t open_handles;
};

static void on_signal(uv_signal_t *handle, int number)
{
    (void)number;
    const struct stop_triggers *triggers = handle->data;
    triggers->stop(triggers->context);
}

/* A byte says that the cluster is about to stop. The pipe also ends if the supervisor dies. */
static void on_supervisor(uv_poll_t *poll, int status, int events)
{
    (void)status;
    (void)events;
    const struct stop_triggers *triggers = poll->data;
    char byte;
    if (read(STDIN_FILENO, &byte, 1) > 0) {
        log_set_level(LOG_ERR);
        return;
    }
    uv_poll_stop(poll);
    triggers->stop(triggers->context);
}

static void look_for_clients(uv_timer_t *timer)
{
    struct stop_triggers *triggers = timer->data;
    SCOPED(stats_clear) struct stats stats = core_stats(triggers->core);
    bool is_idle = stats.connections == 0 && stats.saves_in_flight == 0;
    triggers->idle_looks = is_idle ? triggers->idle_looks + 1 : 0;
    if (triggers->idle_looks <= LOOKS_PER_IDLE_TIMEOUT)
        return;
    log_write(LOG_INFO, "no client has come within idle-timeout");
    uv_timer_stop(timer);
    triggers->stop(triggers->context);
}

struct stop_triggers *stop_triggers_open(uv_loop_t *loop, enum starter starter,
                                         uint64_t idle_timeout_ms, const struct core *core,
                                         void (*stop)(void *context), void *context)
{
    struct stop_triggers *triggers = memory_new(struct stop_triggers);
    *triggers = (struct stop_triggers){
        .core = core, .stop = stop, .context = context, .is_supervised = starter == STARTER_RUN};
    if (triggers->is_supervised) {
        loop_poll_init(loop, &triggers->supervisor, STDIN_FILENO, triggers);
        uv_poll_start(&triggers->supervisor, UV_READABLE, on_supervisor);
    }
    for (size_t i = 0; !triggers->is_supervised && i < COUNT_OF(stop_signals); i++) {
        uv_signal_init(loop, &triggers->signals[i]);
        triggers->signals[i].data = triggers;
        uv_signal_start(&triggers->signals[i], on_signal, stop_signals[i]);
    }
    loop_timer_init(loop, &triggers->idle_timer, triggers);
    uint64_t look_ms = idle_timeout_ms / LOOKS_PER_IDLE_TIMEOUT;
    if (look_ms)
        uv_timer_start(&triggers->idle_timer, look_for_clients, look_ms, look_ms);
    return triggers;
}

void stop_triggers_note_client(struct stop_triggers *triggers)
{
    triggers->idle_looks = 0;
}

static void handle_closed(uv_handle_t *handle)
{
    struct stop_triggers *triggers = handle->data;
    if (--triggers->open_handles == 0)
        free(triggers);
}

static void close_handle(struct stop_triggers *triggers, void *handle)
{
    triggers->open_handles++;
    uv_close(handle, handle_closed);
}

void stop_triggers_close(struct stop_triggers *triggers)
{
    close_handle(triggers, &triggers->idle_timer);
    if (triggers->is_supervised)
        close_handle(triggers, &triggers->supervisor);
    for (size_t i = 0; !triggers->is_supervised && i < COUNT_OF(stop_signals); i++)
        close_handle(triggers, &triggers->signals[i]);
}
