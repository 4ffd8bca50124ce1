/*
 * Everything here runs on the loop. So a loop that is stuck starves the watchdog, and a disk that
 * is stuck does not: a restart would not repair it, and would lose what was handed over.
 */
#include "daemon/monitor/service.h"

#include <inttypes.h>
#include <string.h>
#include <systemd/sd-daemon.h>
#include <unistd.h>

#include "common/clock.h"
#include "common/scope.h"
#include "common/text.h"
#include "daemon/base/memory.h"
#include "daemon/config/systemd.h"
#include "daemon/core/core.h"
#include "daemon/core/state/state.h"
#include "daemon/io/loop.h"
#include "daemon/model/stats.h"
#include "proto/limits.h"

enum {
    LONGEST_HEARTBEAT_MS = 1000,
    HEARTBEATS_PER_WATCHDOG = 4,
    /* Each heartbeat of a start asks for this much more, which is systemd's usual time-out. */
    START_EXTENSION_MS = 90 * 1000,
    /* Time to remove millions of files that a crash left. A start that takes longer is stuck. */
    LONGEST_START_MS = 30 * 60 * 1000,
    /* Lets our own deadline, which says why, come before systemd's. */
    STOP_MARGIN_MS = 5000,
};

struct service {
    uv_timer_t heartbeat;
    const struct core *core;
    enum {
        PHASE_STARTING,
        PHASE_RUNNING,
        PHASE_STOPPING,
    } phase;
    bool listened_to, has_watchdog, reload_failed;
    uint64_t started_ms;
    char status[2 * LIMIT_TEXT_BYTES]; /* as last told */
};

static const char *plural(uint32_t count)
{
    return count == 1 ? "" : "s";
}

static void describe(const struct service *service, char *text, size_t size)
{
    SCOPED(stats_clear) struct stats stats = core_stats(service->core);
    uint32_t saves = stats.saves_in_flight;
    if (service->phase == PHASE_STOPPING)
        text_format(text, size, "Stopping, with %" PRIu32 " save%s in flight", saves,
                    plural(saves));
    else if (stats.problem.code)
        text_format(text, size, "No job can start: %s", stats.problem.text);
    else if (!stats.workers && !saves)
        text_copy(text, size, "Idle");
    else
        text_format(text, size,
                    "%" PRIu32 " worker%s of %" PRIu32 " job%s, %" PRIu32 " save%s in flight",
                    stats.workers, plural(stats.workers), stats.running_jobs,
                    plural(stats.running_jobs), saves, plural(saves));
    if (stats.archive_problem.code)
        text_append(text, size, "; the archive is out of reach");
    if (service->reload_failed)
        text_append(text, size, "; the last reload failed");
}

static void tell_status(struct service *service)
{
    if (!service->listened_to || !service->core)
        return;
    char status[sizeof service->status];
    describe(service, status, sizeof status);
    if (strcmp(status, service->status) != 0 && sd_notifyf(false, "STATUS=%s", status) > 0)
        text_copy(service->status, sizeof service->status, status);
}

static void ask_for_time(uint64_t ms)
{
    sd_notifyf(false, "EXTEND_TIMEOUT_USEC=%" PRIu64, ms * 1000);
}

static void heartbeat(uv_timer_t *timer)
{
    struct service *service = timer->data;
    if (service->has_watchdog)
        sd_notify(false, "WATCHDOG=1");
    if (service->phase != PHASE_STARTING)
        tell_status(service);
    else if (systemd_started_us() && uv_now(timer->loop) - service->started_ms < LONGEST_START_MS)
        ask_for_time(START_EXTENSION_MS);
}

struct service *service_open(uv_loop_t *loop)
{
    struct service *service = memory_new(struct service);
    uint64_t watchdog_us = 0;
    service->listened_to = getenv("NOTIFY_SOCKET") != NULL;
    service->has_watchdog = sd_watchdog_enabled(false, &watchdog_us) > 0;
    service->started_ms = uv_now(loop);

    uint64_t heartbeat_ms = watchdog_us / 1000 / HEARTBEATS_PER_WATCHDOG + 1;
    if (!service->has_watchdog || heartbeat_ms > LONGEST_HEARTBEAT_MS)
        heartbeat_ms = LONGEST_HEARTBEAT_MS;
    loop_timer_init(loop, &service->heartbeat, service);
    if (service->listened_to)
        uv_timer_start(&service->heartbeat, heartbeat, heartbeat_ms, heartbeat_ms);
    return service;
}

void service_close(struct service *service)
{
    uv_close((uv_handle_t *)&service->heartbeat, loop_free_owner);
}

void service_watch(struct service *service, const struct core *core)
{
    service->core = core;
}

void service_tell_ready(struct service *service)
{
    service->phase = PHASE_RUNNING;
    sd_notify(false, "READY=1");
    tell_status(service);
}

/* With the time, as Type=notify-reload wants it. */
void service_tell_reloading(struct service *service)
{
    if (service->phase == PHASE_RUNNING)
        sd_notifyf(false, "RELOADING=1\nMONOTONIC_USEC=%" PRId64, clock_steady_ns() / 1000);
}

void service_tell_reloaded(struct service *service, bool succeeded)
{
    service->reload_failed = !succeeded;
    if (service->phase == PHASE_RUNNING)
        service_tell_ready(service);
}

void service_tell_stopping(struct service *service, uint64_t timeout_ms)
{
    service->phase = PHASE_STOPPING;
    sd_notify(false, "STOPPING=1");
    ask_for_time(timeout_ms + STOP_MARGIN_MS);
    tell_status(service);
}
