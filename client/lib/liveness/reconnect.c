#include "client/lib/liveness/reconnect.h"

#include <poll.h>

#include "client/lib/save/overlap.h"
#include "client/lib/save/slots.h"
#include "common/text.h"

enum {
    TRY_AGAIN_MS = 50
};

/* The new daemon knows nothing of our slots, our directories or our saves in flight. */
static void write_off(epochd_job *job)
{
    struct error ignored;
    job_drain(job, 0, &ignored);
    job->daemon_is_stopping = false;
    overlap_spoil(job, &job->client.channel->broken);
    slots_unmap(job);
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

static bool await_answer(const struct channel *channel, int wait_ms)
{
    int fd = channel->knocked_ms ? channel->socket.private.fd : -1;
    return poll(&(struct pollfd){.fd = fd, .events = POLLIN}, 1, wait_ms) > 0;
}

/*
 * A socket that systemd holds takes calls while there is no daemon. Ours keeps its place in that
 * queue, and nobody waits for it with the job entered, or the training would wait too. Over TCP the
 * handshake has shown a daemon, and one that vanished would never end the wait.
 */
static bool is_back(struct channel *channel)
{
    struct error ignored;
    return channel_knock(channel, &ignored) && (channel->socket.tls || await_answer(channel, 0));
}

bool reconnect_once(epochd_job *job)
{
    struct channel *channel = job->client.channel;
    channel_poll(channel);
    if (!channel->may_return)
        return false;
    write_off(job);

    /* The program's callback is not to be run on this thread, nor kept waiting for long. */
    struct channel_options options = channel->options;
    struct error loss = channel->broken;
    int64_t lost_ms = channel->broken_ms;
    channel->options.interrupted = NULL;
    if (channel->welcome.failure_timeout_ms < options.timeout_ms)
        channel->options.timeout_ms = channel->welcome.failure_timeout_ms;
    bool back = is_back(channel);
    bool rejoined = back && rejoin(job);
    channel->options = options;
    if (back && !rejoined) {
        channel_break(channel, &loss);
        channel->broken = loss;
        channel->broken_ms = lost_ms;
        channel->may_return = true;
    }
    return !rejoined;
}

void reconnect_patiently(epochd_job *job)
{
    struct channel *channel = job->client.channel;
    const struct channel_options *options = &channel->options;
    /* A daemon that is stopping would only refuse, so we wait for the next. */
    struct error ignored;
    channel_poll(channel);
    while (job->daemon_is_stopping && channel_await_notice(channel, &ignored))
        continue;
    for (int64_t began_ms = clock_steady_ms(); reconnect_once(job);) {
        /* However long the daemon has been away, it may be about to answer a call that it has. */
        int64_t asked_ms = channel->knocked_ms > began_ms ? channel->knocked_ms : began_ms;
        int64_t since_ms = channel->knocked_ms ? asked_ms : channel->broken_ms;
        int64_t waited_ms = clock_steady_ms() - since_ms;
        if (waited_ms >= channel->welcome.failure_timeout_ms || waited_ms >= options->timeout_ms ||
            (options->interrupted && options->interrupted(options->context)))
            return;
        await_answer(channel, TRY_AGAIN_MS);
    }
}
