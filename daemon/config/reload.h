/* SIGHUP: reads the settings again, and changes those that a running daemon can. */
#pragma once

#include <stdbool.h>
#include <uv.h>

#include "daemon/config/config.h"

struct reload;

typedef void reload_begun(void *context);
/* After each reload. If it did not succeed, the config is as it was. */
typedef void reload_done(void *context, bool succeeded);

/* Changes `config` in place, on the loop, and only in the settings that are marked as reloading. */
struct reload *reload_open(uv_loop_t *loop, struct config *config, const struct config_flags *flags,
                           reload_begun *begun, reload_done *done, void *context);
/* Calls back no more. Blocks while a file is being read. */
void reload_close(struct reload *reload);
