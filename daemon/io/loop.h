/* libuv's handles, each with the object that it belongs to as its data. */
#pragma once

#include <stdlib.h>
#include <uv.h>

/* For a socket of our own, this fails only if the kernel is out of memory. */
static inline void loop_poll_init(uv_loop_t *loop, uv_poll_t *poll, int fd, void *owner)
{
    if (uv_poll_init(loop, poll, fd) < 0)
        abort();
    poll->data = owner;
}

static inline void loop_timer_init(uv_loop_t *loop, uv_timer_t *timer, void *owner)
{
    uv_timer_init(loop, timer);
    timer->data = owner;
}

/* For uv_close(), of an object's only handle. */
static inline void loop_free_owner(uv_handle_t *handle)
{
    free(handle->data);
}
