/* Stands in for common/tls.c and common/dial.c: every connection plays back the same bytes. */
#pragma once

#include "common/tls.h"
#include "daemon/base/memory.h"

struct playback {
    struct blob input;
    size_t piece_bytes; /* after which a read has to wait; 0 for no such waits */
    size_t ended;       /* how many connections have been freed */
};

extern struct playback playback;

/* As a connection that has come in. The descriptor is always ready. */
struct tls *playback_accept(int *fd);
