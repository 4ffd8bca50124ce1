#include "client/lib/reconnect.h"

#include <poll.h>

#include "client/lib/overlap.h"
#include "client/lib/slots.h"
#include "proto/text.h"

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
    backup_spoil(job->open_backup, &job->client.channel->broken);
}

static bool rejoin(epochd_job *job)
{
    struct channel *channel = job->client.channel;
    struct error ignored;
    if (!channel_reopen(channel, &ignored))
        return false;
    channel_request(channel, pb_Request_join_tag)->join = job->terms;
    if (!channel_call(channel, pb_Reply_joined_tag, &ignored))
        return false;
    SET_TEXT(job->work_prefix, channel->reply.joined.work_prefix);
    return true;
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
    bool rejoined = rejoin(job);
    channel->options = options;
    if (!rejoined) {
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
    while (reconnect_once(job)) {
        int64_t waited_ms = clock_steady_ms() - channel->broken_ms;
        if (waited_ms >= channel->welcome.failure_timeout_ms || waited_ms >= options->timeout_ms ||
            (options->interrupted && options->interrupted(options->context)))
            return;
        poll(NULL, 0, TRY_AGAIN_MS);
    }
}
