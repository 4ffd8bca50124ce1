/* What the daemon tells systemd. Without systemd all of this is harmless. */
#pragma once

#include <uv.h>

#include "daemon/core/state/state.h"

struct service;

/* While the loop turns, it feeds the watchdog and asks for the time that a long start takes. */
struct service *service_open(uv_loop_t *loop);
void service_close(struct service *service);

/* From now on the status line follows the core, or with NULL no longer does. */
void service_watch(struct service *service, const struct core *core);

void service_tell_ready(struct service *service);
/* These two say nothing during a start or a stop, which READY=1 would seem to end. */
void service_tell_reloading(struct service *service);
void service_tell_reloaded(struct service *service, bool succeeded);
void service_tell_stopping(struct service *service, uint64_t timeout_ms);
