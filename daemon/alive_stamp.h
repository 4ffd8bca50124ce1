/*
 * While the node coordinates a job, the time of its store's lock file is kept at now. So after a
 * crash or a power cut, the next daemon can tell when those jobs ended.
 */
#pragma once

#include <uv.h>

#include "daemon/core/core.h"

struct alive_stamp;

/* The Unix time of the last stamp. */
int64_t alive_stamp_read_ms(int fd);
/* The descriptor and the core must outlive it. */
struct alive_stamp *alive_stamp_open(uv_loop_t *loop, int fd, const struct core *core);
void alive_stamp_close(struct alive_stamp *stamp);
