/*
 * Joining again after the worker's own daemon has restarted. The heartbeat's thread tries in the
 * background, and each call that needs the daemon tries first.
 *
 * 1. The connection ends, or the daemon says that it is stopping and then ends it.
 * 2. Discard what only the old daemon knew: slots are unmapped, an open backup and an overlapped
 *    snapshot fail, and saves in flight are reported as in doubt.
 * 3. Connect and say hello. Look for the welcome later, so that nobody waits for an absent daemon.
 * 4. Send the join request again. Its `resume` names the launch and the next save, so this rank
 *    goes on where it was, and the program sees no new launch.
 *
 * What can fail:
 * - The daemon is not back yet: a call waits for up to the failure timeout, and then fails with
 *   Unavailable. The heartbeat's thread goes on trying, so a later call may succeed.
 * - The new daemon refuses the key: calls fail with Denied, and the next try reads the file again.
 * - The new daemon refuses the join, or goes too: the first loss stays the reason that calls give,
 *   and the next try starts over.
 * - The channel broke for another reason, such as a time-out or an interruption: there is no try,
 *   and the program must join again.
 */
#include "client/lib/liveness/reconnect.h"

#include <poll.h>

#include "client/lib/job/in_flight.h"
#include "client/lib/save/overlap.h"
#include "client/lib/save/slots.h"
#include "common/text.h"

enum {
    RETRY_MS = 50
};

/* The new daemon knows nothing of our slots, our directories or our saves in flight. */
static void discard_daemon_state(epochd_job *job)
{
    struct error ignored;
    in_flight_await(job, 0, &ignored);
    job->daemon_is_stopping = false;
    overlap_fail(job, &job->client.channel->broken);
    slots_unmap_all(job);
    if (job->open_backup)
        save_fail(&job->open_backup->save, &job->client.channel->broken);
}

static bool rejoin(epochd_job *job)
{
    struct channel *channel = job->client.channel;
    struct error ignored;
    if (!channel_reopen(channel, &ignored))
        return false;
    channel_request(channel, pb_Request_join_tag)->join = job->join_request;
    if (!channel_call(channel, pb_Reply_joined_tag, &ignored))
        return false;
    SET_TEXT(job->work_prefix, channel->reply.joined.work_prefix);
    return true;
}

static bool await_welcome(const struct channel *channel, int wait_ms)
{
    int fd = channel->hello_sent_ms ? channel->transport.socket.fd : -1;
    return poll(&(struct pollfd){.fd = fd, .events = POLLIN}, 1, wait_ms) > 0;
}

/*
 * A socket that systemd holds queues connections while there is no daemon. Ours keeps its place,
 * and nobody waits for it with the job locked, or the training would wait too. Over TCP the
 * handshake has shown a daemon, and one that vanished would never end the wait.
 */
static bool daemon_is_back(struct channel *channel)
{
    struct error error;
    if (channel_send_hello(channel, &error))
        return channel->transport.tls || await_welcome(channel, 0);
    if (error.code == ERROR_DENIED)
        channel->broken = error;
    return false;
}

bool reconnect_once(epochd_job *job)
{
    struct channel *channel = job->client.channel;
    channel_poll(channel);
    if (!channel->can_reconnect)
        return false;
    discard_daemon_state(job);

    /* The program's callback is not to be run on this thread, nor kept waiting for long. */
    struct channel_options options = channel->options;
    struct error loss = channel->broken;
    int64_t lost_ms = channel->broken_ms;
    channel->options.interrupted = NULL;
    if (channel->welcome.failure_timeout_ms < options.timeout_ms)
        channel->options.timeout_ms = channel->welcome.failure_timeout_ms;
    bool back = daemon_is_back(channel);
    bool rejoined = back && rejoin(job);
    channel->options = options;
    if (back && !rejoined) {
        channel_break(channel, &loss);
        channel->broken = loss;
        channel->broken_ms = lost_ms;
        channel->can_reconnect = true;
    }
    return !rejoined;
}

void reconnect_blocking(epochd_job *job)
{
    struct channel *channel = job->client.channel;
    const struct channel_options *options = &channel->options;
    /* A daemon that is stopping stays only for what has begun, so we wait for the next. */
    struct error ignored;
    channel_poll(channel);
    while (job->daemon_is_stopping && !job->is_awaited && channel_await_notice(channel, &ignored))
        continue;
    for (int64_t began_ms = clock_steady_ms(); reconnect_once(job);) {
        /* However long the daemon has been away, it may be about to answer a queued hello. */
        int64_t asked_ms = channel->hello_sent_ms > began_ms ? channel->hello_sent_ms : began_ms;
        int64_t since_ms = channel->hello_sent_ms ? asked_ms : channel->broken_ms;
        int64_t waited_ms = clock_steady_ms() - since_ms;
        if (waited_ms >= channel->welcome.failure_timeout_ms || waited_ms >= options->timeout_ms ||
            (options->interrupted && options->interrupted(options->context)))
            return;
        await_welcome(channel, RETRY_MS);
    }
}
