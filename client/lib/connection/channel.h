/*
 * A client's connection to its daemon. It carries one request at a time, and the notices that the
 * daemon sends unasked. Use it from one thread at a time, except for channel_send_oneway().
 */
#pragma once

#include <pthread.h>

#include "client/lib/base/wire.h"
#include "client/lib/connection/transport.h"
#include "common/clock.h"
#include "proto/protocol.h"

struct channel_options {
    const char *address, *key_file; /* or NULL; only read by channel_open() */
    int64_t timeout_ms;
    enum transport_reach reach;
    /* Gets each row and notice, also of kinds that we do not know. */
    void (*on_message)(void *owner, const pb_Reply *message);
    void *owner;
    int (*interrupted)(void *context); /* or NULL */
    void *context;
};

struct channel {
    struct channel_options options;
    pthread_mutex_t transport_mutex; /* keeps one-way requests apart from other traffic */
    struct transport transport;
    bool is_welcomed;
    struct error broken; /* why it can no longer be used */
    int64_t broken_ms;
    bool can_reconnect;    /* it was the daemon that went away */
    int64_t hello_sent_ms; /* when a hello was sent that waits for its answer, or 0 */
    pb_Welcome welcome;

    pb_Request request;
    pb_Reply reply; /* valid until the channel is next read */
    size_t received;
    uint8_t input[FRAME_HEADER_BYTES + LIMIT_FRAME_BYTES];
    uint8_t output[FRAME_HEADER_BYTES + LIMIT_FRAME_BYTES];
};

/* Blocks until the daemon's welcome. The caller owns the channel, until channel_close(). */
struct channel *channel_open(const struct channel_options *options, struct error *error);
/* Connects again to the same daemon. On failure the channel is broken. */
bool channel_reopen(struct channel *channel, struct error *error);
/*
 * The first half of that, unless it is done: connects and says hello. The channel stays broken, and
 * its socket becomes readable once channel_reopen() has no need to wait.
 */
bool channel_send_hello(struct channel *channel, struct error *error);
/* Accepts NULL. */
void channel_close(struct channel *channel);

/* Clears the request, for the caller to fill in. */
pb_Request *channel_request(struct channel *channel, pb_size_t tag);
/* Sends the request, and waits until channel->reply has the kind `expected`. */
bool channel_call(struct channel *channel, pb_size_t expected, struct error *error);

/* Waits for one notice. Only an interruption or a time-out leaves the channel usable. */
bool channel_await_notice(struct channel *channel, struct error *error);
/* Handles the notices that have come, without waiting. */
void channel_poll(struct channel *channel);

/* Ends the connection, so that the daemon takes the worker for dead. Returns false. */
bool channel_break(struct channel *channel, const struct error *error);
/* Waits briefly for something to read. Fails only for an interruption. */
bool channel_idle(struct channel *channel, struct error *error);

/*
 * Sends a small request that has no reply, if there is room for it. Safe from any thread, and from
 * within on_message.
 */
void channel_send_oneway(struct channel *channel, pb_size_t tag, const pb_msgdesc_t *type,
                         const void *body);
