/* A client's connection to its daemon. Only the calls that say so are safe beside others. */
#pragma once

#include <pthread.h>

#include "client/lib/base/wire.h"
#include "client/lib/connection/transport.h"
#include "common/clock.h"
#include "proto/protocol.h"

struct channel_options {
    const char *address, *key_file; /* or NULL */
    int64_t timeout_ms;
    /* Gets each row and notice, also of kinds that we do not know. */
    void (*on_message)(void *owner, const pb_Reply *message);
    void *owner;
    int (*interrupted)(void *context); /* or NULL */
    void *context;
};

struct channel {
    struct channel_options options;
    pthread_mutex_t socket_mutex;
    struct daemon_socket socket;
    bool greeted;
    struct error broken; /* why it can no longer be used */
    int64_t broken_ms;
    bool may_return;    /* it was the daemon that went away */
    int64_t knocked_ms; /* when a hello was sent that waits for its answer, or 0 */
    pb_Welcome welcome;

    pb_Request request;
    pb_Reply reply;
    size_t received;
    uint8_t input[FRAME_HEADER_BYTES + LIMIT_FRAME_BYTES];
    uint8_t output[FRAME_HEADER_BYTES + LIMIT_FRAME_BYTES];
};

struct channel *channel_open(const struct channel_options *options, struct error *error);
/* Connects again to the same daemon. On failure the channel is broken. */
bool channel_reopen(struct channel *channel, struct error *error);
/*
 * The first half of that, unless it is done: connects and says hello. The channel stays broken, and
 * its socket becomes readable once channel_reopen() has no need to wait.
 */
bool channel_knock(struct channel *channel, struct error *error);
/* Accepts NULL. */
void channel_close(struct channel *channel);

/* Clears the request, for the caller to fill in. */
pb_Request *channel_request(struct channel *channel, pb_size_t tag);
/* Sends the request, and waits until channel->reply has the kind `expected`. */
bool channel_call(struct channel *channel, pb_size_t expected, struct error *error);

/* Waits for one notice. Only an interruption or a time-out leaves the channel usable. */
bool channel_await_notice(struct channel *channel, struct error *error);
/* Takes in the notices that have come, without waiting. */
void channel_poll(struct channel *channel);

/* Ends the connection, so that the daemon takes the worker for dead. Returns false. */
bool channel_break(struct channel *channel, const struct error *error);
/* Waits a moment for something to read. Fails only for an interruption. */
bool channel_idle(struct channel *channel, struct error *error);

/*
 * Sends a small request that has no reply, if there is room for it. Is safe beside other calls, and
 * from within on_message.
 */
void channel_tell(struct channel *channel, pb_size_t tag, const pb_msgdesc_t *type,
                  const void *body);
