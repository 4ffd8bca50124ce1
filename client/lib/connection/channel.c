/*
 * The calling thread reads its own reply, which saves a hop between threads. The daemon keeps the
 * deadlines, since it can name the rank or node that is late, and sends a notice whenever there is
 * progress. The time-out here is only for a daemon that sends nothing at all. A request that is
 * given up breaks the channel, because its reply could otherwise be taken for the next one's.
 */
#include "client/lib/connection/channel.h"

#include <pb_decode.h>
#include <pb_encode.h>
#include <poll.h>
#include <stdlib.h>
#include <sys/socket.h>
#include <unistd.h>

#include "client/lib/base/api.h"
#include "common/own_store.h"

enum {
    POLL_SLICE_MS = 100,
    /* For a program that cannot interrupt a wait. A node may have hundreds of ranks in one. */
    LONG_POLL_SLICE_MS = 1000,
    /* Lets the daemon's own time-out, which says more, arrive first. */
    TIMEOUT_MARGIN_MS = 2000,
    SMALL_FRAME_BYTES = 512,
};

enum read_result {
    READ_MESSAGE,
    READ_NOTHING_YET,
    READ_BROKEN,
};

bool channel_break(struct channel *channel, const struct error *error)
{
    if (!channel->broken.code) {
        channel->broken = *error;
        channel->broken_ms = clock_steady_ms();
        channel->can_reconnect = error->code == ERROR_UNAVAILABLE;
    }
    if (channel->broken.code == ERROR_INTERRUPTED)
        error_set(&channel->broken, ERROR_UNAVAILABLE,
                  "this worker left the job when a call was interrupted; join again");
    shutdown(channel->transport.socket.fd, SHUT_RDWR);
    return false;
}

static enum read_result break_on_daemon_fault(struct channel *channel, const char *how)
{
    struct error error;
    const char *socket = channel->transport.address;
    if (channel->transport.is_on_demand)
        error_set(&error, ERROR_UNAVAILABLE, "epochd %s; see %.*s" OWN_STORE_LOG, how,
                  (int)(strlen(socket) - strlen(OWN_STORE_SOCKET)), socket);
    else
        error_set(&error, ERROR_UNAVAILABLE, "epochd %s; check its log, and that it is running",
                  how);
    channel_break(channel, &error);
    return READ_BROKEN;
}

static bool check_is_uninterrupted(const struct channel_options *options, struct error *error)
{
    return !options->interrupted || !options->interrupted(options->context) ||
           fail(error, ERROR_INTERRUPTED, "the wait was interrupted");
}

/* Counts slices and not the clock, so time spent suspended is not held against the daemon. */
static bool await(void *context, short events, struct error *error)
{
    const struct channel *channel = context;
    const struct channel_options *options = &channel->options;
    int slice_ms = options->interrupted ? POLL_SLICE_MS : LONG_POLL_SLICE_MS;
    for (int64_t waited_ms = 0; waited_ms < options->timeout_ms + TIMEOUT_MARGIN_MS;) {
        struct pollfd watched = {.fd = channel->transport.socket.fd, .events = events};
        int ready = poll(&watched, 1, slice_ms);
        if (ready > 0)
            return true;
        if (!check_is_uninterrupted(options, error))
            return false;
        /* A stream of signals, as from a profiler, must not make the wait endless. */
        waited_ms += ready == 0 ? slice_ms : 1;
    }
    return fail(error, ERROR_TIMEOUT,
                "waited %g s for epochd on node %s, which made no progress; check it and its disk",
                (double)options->timeout_ms / 1000,
                channel->welcome.node[0] ? channel->welcome.node : "(this one)");
}

static ssize_t receive_some(struct channel *channel, size_t wanted)
{
    pthread_mutex_lock(&channel->transport_mutex);
    ssize_t count = transport_receive(&channel->transport, channel->input + channel->received,
                                      wanted - channel->received);
    pthread_mutex_unlock(&channel->transport_mutex);
    return count;
}

/* The one after it must be a position too. */
static bool is_valid_position(const pb_Position *position)
{
    return position->epoch >= (position->has_step ? 0 : INITIAL_EPOCH) &&
           position->epoch < INT64_MAX && position->step >= 0 && position->step < INT64_MAX;
}

/* Checks the numbers that the library calculates with. */
static bool is_valid_reply(const pb_Reply *reply)
{
    switch (reply->which_body) {
    case pb_Reply_welcome_tag:
        return reply->welcome.failure_timeout_ms >= BEATS_PER_TIMEOUT &&
               reply->welcome.failure_timeout_ms <= LIMIT_TIMEOUT_SECONDS * INT64_C(1000);
    case pb_Reply_joined_tag:
        for (size_t i = 0; i < reply->joined.series_count; i++)
            if (!is_valid_position(&reply->joined.series[i].newest))
                return false;
        return true;
    case pb_Reply_restored_tag:
        return is_valid_position(&reply->restored.checkpoint.position);
    case pb_Reply_save_result_tag:
        return is_valid_position(&reply->save_result.commit.position);
    default:
        return true;
    }
}

static enum read_result read_message(struct channel *channel)
{
    while (!channel->broken.code) {
        size_t length = channel->received < FRAME_HEADER_BYTES ? 0 : frame_length(channel->input);
        if (length > LIMIT_FRAME_BYTES)
            return break_on_daemon_fault(channel,
                                         "sent an oversized frame, or is not what listens there");
        if (channel->received == FRAME_HEADER_BYTES + length) {
            channel->received = 0;
            pb_istream_t in = pb_istream_from_buffer(channel->input + FRAME_HEADER_BYTES, length);
            return pb_decode(&in, pb_Reply_fields, &channel->reply) &&
                           is_valid_reply(&channel->reply)
                       ? READ_MESSAGE
                       : break_on_daemon_fault(channel, "sent a malformed frame");
        }
        ssize_t count = receive_some(channel, FRAME_HEADER_BYTES + length);
        if (count < 0 && errno == EAGAIN)
            return READ_NOTHING_YET;
        if (count <= 0)
            return break_on_daemon_fault(channel, "closed the connection");
        channel->received += (size_t)count;
    }
    return READ_BROKEN;
}

static bool await_message(struct channel *channel, struct error *error)
{
    enum read_result result;
    while ((result = read_message(channel)) == READ_NOTHING_YET)
        if (!await(channel, POLLIN, error))
            return false;
    if (result == READ_BROKEN)
        *error = channel->broken;
    return result == READ_MESSAGE;
}

/* A failure that answers no request ends the connection. No notice precedes the welcome. */
static void handle_notice(struct channel *channel)
{
    const pb_Reply *reply = &channel->reply;
    if (reply->which_body == pb_Reply_failure_tag) {
        struct error error;
        error_set_received(&error, reply->failure.code, reply->failure.text);
        channel_break(channel, &error);
    } else if (channel->options.on_message && channel->is_welcomed) {
        channel->options.on_message(channel->options.owner, reply);
    }
}

bool channel_await_notice(struct channel *channel, struct error *error)
{
    if (!await_message(channel, error))
        return false;
    handle_notice(channel);
    return true;
}

void channel_poll(struct channel *channel)
{
    while (read_message(channel) == READ_MESSAGE)
        handle_notice(channel);
}

/* If the daemon has closed, the read that follows finds out why. */
static bool send_request(struct channel *channel, struct error *error)
{
    pb_ostream_t out =
        pb_ostream_from_buffer(channel->output + FRAME_HEADER_BYTES, LIMIT_FRAME_BYTES);
    if (!pb_encode(&out, pb_Request_fields, &channel->request))
        return fail(error, ERROR_INVALID, "cannot encode a request: %s", PB_GET_ERROR(&out));
    frame_put_length(channel->output, (uint32_t)out.bytes_written);

    size_t size = FRAME_HEADER_BYTES + out.bytes_written;
    bool may_go_on = true;
    pthread_mutex_lock(&channel->transport_mutex);
    for (size_t sent = 0; may_go_on && sent < size;) {
        ssize_t count = transport_send(&channel->transport, channel->output + sent, size - sent);
        if (count >= 0)
            sent += (size_t)count;
        else if (errno == EAGAIN)
            may_go_on = await(channel, POLLOUT, error);
        else
            break;
    }
    pthread_mutex_unlock(&channel->transport_mutex);
    return may_go_on;
}

pb_Request *channel_request(struct channel *channel, pb_size_t tag)
{
    memset(&channel->request, 0, sizeof channel->request);
    channel->request.which_body = tag;
    return &channel->request;
}

static bool await_reply(struct channel *channel, pb_size_t expected, struct error *error)
{
    const pb_Reply *reply = &channel->reply;
    while (await_message(channel, error)) {
        if (reply->which_body == expected)
            return true;
        if (reply->which_body == pb_Reply_failure_tag) {
            error_set_received(error, reply->failure.code, reply->failure.text);
            return false;
        }
        handle_notice(channel);
    }
    return channel_break(channel, error);
}

bool channel_call(struct channel *channel, pb_size_t expected, struct error *error)
{
    if (channel->broken.code) {
        *error = channel->broken;
        return false;
    }
    if (!send_request(channel, error))
        return channel_break(channel, error);
    return await_reply(channel, expected, error);
}

bool channel_idle(struct channel *channel, struct error *error)
{
    poll(&(struct pollfd){.fd = channel->transport.socket.fd, .events = POLLIN}, 1, POLL_SLICE_MS);
    return check_is_uninterrupted(&channel->options, error);
}

/* If there is any room, so small a frame is sent whole. */
void channel_send_oneway(struct channel *channel, pb_size_t tag, const pb_msgdesc_t *type,
                         const void *body)
{
    uint8_t frame[SMALL_FRAME_BYTES];
    pb_ostream_t out =
        pb_ostream_from_buffer(frame + FRAME_HEADER_BYTES, sizeof frame - FRAME_HEADER_BYTES);
    if (!pb_encode_tag(&out, PB_WT_STRING, tag) || !pb_encode_submessage(&out, type, body))
        return;
    frame_put_length(frame, (uint32_t)out.bytes_written);
    pthread_mutex_lock(&channel->transport_mutex);
    struct pollfd room = {.fd = channel->is_welcomed ? channel->transport.socket.fd : -1,
                          .events = POLLOUT};
    if (poll(&room, 1, 0) > 0)
        transport_send(&channel->transport, frame, FRAME_HEADER_BYTES + out.bytes_written);
    pthread_mutex_unlock(&channel->transport_mutex);
}

static void set_welcomed(struct channel *channel, bool is_welcomed)
{
    pthread_mutex_lock(&channel->transport_mutex);
    channel->is_welcomed = is_welcomed;
    pthread_mutex_unlock(&channel->transport_mutex);
}

bool channel_send_hello(struct channel *channel, struct error *error)
{
    if (channel->hello_sent_ms)
        return true;
    set_welcomed(channel, false);
    channel_request(channel, pb_Request_hello_tag)->hello =
        (pb_Hello){.oldest_version = PROTOCOL_VERSION,
                   .newest_version = PROTOCOL_VERSION,
                   .has_uid = true,
                   .uid = geteuid(),
                   .has_pid = true,
                   .pid = (uint32_t)getpid()};
    const struct channel_options *options = &channel->options;
    struct own_daemon_wait wait = {options->timeout_ms, options->interrupted, options->context};
    if (!transport_connect(&channel->transport, &wait, error) || !send_request(channel, error))
        return false;
    channel->hello_sent_ms = clock_steady_ms();
    return true;
}

bool channel_reopen(struct channel *channel, struct error *error)
{
    channel->broken.code = ERROR_NONE;
    channel->can_reconnect = false;
    channel->received = 0;
    bool welcomed =
        channel_send_hello(channel, error) && await_reply(channel, pb_Reply_welcome_tag, error);
    channel->hello_sent_ms = 0;
    if (!welcomed)
        return channel_break(channel, error);
    channel->welcome = channel->reply.welcome;
    set_welcomed(channel, true);
    return true;
}

/* A daemon that stops for being idle drops the connections that it has not yet accepted. */
static bool open_first(struct channel *channel, struct error *error)
{
    if (channel_reopen(channel, error))
        return true;
    const struct transport *transport = &channel->transport;
    return transport->is_on_demand && error->code == ERROR_UNAVAILABLE &&
           channel_reopen(channel, error);
}

struct channel *channel_open(const struct channel_options *options, struct error *error)
{
    struct channel *channel = calloc(1, sizeof *channel);
    if (!channel) {
        (void)fail_memory(error);
        return NULL;
    }
    channel->options = *options;
    channel->transport.await = await;
    channel->transport.context = channel;
    channel->transport.reach = options->reach;
    pthread_mutex_init(&channel->transport_mutex, NULL);
    if (transport_init(&channel->transport, options->address, options->key_file, error) &&
        open_first(channel, error))
        return channel;
    channel_close(channel);
    return NULL;
}

void channel_close(struct channel *channel)
{
    if (!channel)
        return;
    transport_close(&channel->transport);
    pthread_mutex_destroy(&channel->transport_mutex);
    free(channel);
}
