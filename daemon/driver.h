/* Runs the core: gives it events and the time, and performs its actions. */
#pragma once

#include "daemon/archive/backend.h"
#include "daemon/base/memory.h"
#include "daemon/catalog/catalog.h"
#include "daemon/core/state/state.h"
#include "daemon/lane.h"
#include "daemon/model/event.h"
#include "daemon/net/network.h"
#include "daemon/store/store.h"

struct driver {
    /* Set by its owner, before driver_start(). */
    struct core *core;
    const struct store *store;
    const struct archive *archive;
    struct catalog *catalog;
    struct clients *clients;
    struct network *network;
    void (*on_ready)(void *owner);
    void (*on_winding_down)(void *owner);
    void *owner;
    char **arguments; /* of this process */

    bool finished; /* the core has stopped */

    /* Private. */
    struct pool *pools[LANE_COUNT];
    int64_t deadline_ms;
    bool tick_put_off;
    uv_timer_t wake;
    uv_check_t tick;
    struct blob *loopback; /* peer messages to this node, not yet delivered */
    size_t loopback_count;
};

void driver_start(struct driver *driver, uv_loop_t *loop);
/* Only once it has finished. The loop must then run once more. */
void driver_close(struct driver *driver);

/* An event_handler, whose context is the driver. Not to be called from within an action. */
void driver_feed(void *context, const struct event *event);

/* Threads may be busy or stuck, and cannot be joined. This is a crash, and as safe as one. */
_Noreturn void driver_give_up(const char *why);
