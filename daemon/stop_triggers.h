/* What asks the daemon to stop: a signal, a time without clients, or the end of `epochctl run`. */
#pragma once

#include <uv.h>

#include "daemon/config/config.h"
#include "daemon/core/core.h"

struct stop_triggers;

/* `stop` may be called more than once. The core must outlive the triggers. */
struct stop_triggers *stop_triggers_open(uv_loop_t *loop, enum starter starter,
                                         uint64_t idle_timeout_ms, const struct core *core,
                                         void (*stop)(void *context), void *context);
/* One may come and go between two looks at the core. */
void stop_triggers_note_client(struct stop_triggers *triggers);
void stop_triggers_close(struct stop_triggers *triggers);
