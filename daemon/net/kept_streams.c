#include "daemon/net/kept_streams.h"

#include <pthread.h>
#include <stdlib.h>
#include <string.h>

#include "common/clock.h"
#include "common/scope.h"
#include "common/text.h"
#include "daemon/base/list.h"
#include "daemon/base/memory.h"
#include "daemon/io/loop.h"
#include "proto/limits.h"

enum {
    /* To all nodes together. Past it, the one that has been idle for longest is closed. */
    KEPT_STREAMS = 64,
    SWEEPS_PER_IDLE_TIME = 4,
};

struct kept {
    struct list link;
    char address[LIMIT_ADDRESS_BYTES + 1];
    int64_t since_ms;
    struct stream stream;
};

struct kept_streams {
    uv_timer_t sweep;
    int64_t idle_ms;
    pthread_mutex_t mutex;
    struct list kept; /* the newest first, so that those which are not needed grow old */
};

static void move_connection(struct stream *to, struct stream *from)
{
    to->fd = scope_take_fd(&from->fd);
    to->tls = from->tls;
    from->tls = NULL;
}

static void drop(struct kept *kept)
{
    list_remove(&kept->link);
    stream_close(&kept->stream);
    free(kept);
}

static void drop_until(struct kept_streams *streams, int64_t since_ms)
{
    pthread_mutex_lock(&streams->mutex);
    list_each (struct kept, kept, &streams->kept, link)
        if (kept->since_ms <= since_ms)
            drop(kept);
    pthread_mutex_unlock(&streams->mutex);
}

static void sweep(uv_timer_t *timer)
{
    struct kept_streams *streams = timer->data;
    drop_until(streams, clock_steady_ms() - streams->idle_ms);
}

struct kept_streams *kept_streams_new(uv_loop_t *loop, int64_t idle_ms)
{
    struct kept_streams *streams = memory_new(struct kept_streams);
    *streams = (struct kept_streams){.idle_ms = idle_ms, .mutex = PTHREAD_MUTEX_INITIALIZER};
    list_init(&streams->kept);
    loop_timer_init(loop, &streams->sweep, streams);
    uint64_t interval_ms = (uint64_t)idle_ms / SWEEPS_PER_IDLE_TIME;
    uv_timer_start(&streams->sweep, sweep, interval_ms, interval_ms);
    return streams;
}

void kept_streams_free(struct kept_streams *streams)
{
    drop_until(streams, INT64_MAX);
    uv_close((uv_handle_t *)&streams->sweep, loop_free_owner);
}

bool kept_streams_take(struct kept_streams *streams, const char *address, struct stream *stream)
{
    pthread_mutex_lock(&streams->mutex);
    list_each (struct kept, kept, &streams->kept, link) {
        if (strcmp(kept->address, address) == 0) {
            move_connection(stream, &kept->stream);
            drop(kept);
            break;
        }
    }
    pthread_mutex_unlock(&streams->mutex);
    return stream->tls != NULL;
}

void kept_streams_keep(struct kept_streams *streams, const char *address, struct stream *stream)
{
    struct kept *kept = memory_new(struct kept);
    text_copy(kept->address, sizeof kept->address, address);
    kept->since_ms = clock_steady_ms();
    move_connection(&kept->stream, stream);
    pthread_mutex_lock(&streams->mutex);
    list_prepend(&streams->kept, &kept->link);
    if (list_length(&streams->kept) > KEPT_STREAMS)
        drop(container_of(streams->kept.previous, struct kept, link));
    pthread_mutex_unlock(&streams->mutex);
}

void kept_streams_close_all_to(struct kept_streams *streams, const char *address)
{
    pthread_mutex_lock(&streams->mutex);
    list_each (struct kept, kept, &streams->kept, link)
        if (strcmp(kept->address, address) == 0)
            drop(kept);
    pthread_mutex_unlock(&streams->mutex);
}
