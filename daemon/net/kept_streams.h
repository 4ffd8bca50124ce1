/* Connections to other nodes between their uses. Any thread may take and keep them. */
#pragma once

#include <uv.h>

#include "daemon/net/stream.h"

struct kept_streams;

/* One that goes unused for `idle_ms` is closed. */
struct kept_streams *kept_streams_new(uv_loop_t *loop, int64_t idle_ms);
void kept_streams_free(struct kept_streams *streams);

/* Moves one into a closed stream, if it has any. The other end may have gone since. */
bool kept_streams_take(struct kept_streams *streams, const char *address, struct stream *stream);
/* Takes over its connection, and leaves it closed. */
void kept_streams_keep(struct kept_streams *streams, const char *address, struct stream *stream);
void kept_streams_close_all_to(struct kept_streams *streams, const char *address);
