#include "client/lib/liveness/heartbeat.h"

#include <poll.h>
#include <stdlib.h>
#include <sys/eventfd.h>

#include "client/lib/job/save_agreement.h"
#include "client/lib/liveness/reconnect.h"
#include "client/lib/save/slots.h"
#include "common/parallel.h"
#include "common/scope.h"

enum {
    LONGEST_REST_MS = 1000,
    REST_WHILE_CUT_OFF_MS = 100,
    /* A call that is under way reads the notices itself, or will soon be over. */
    FIRST_REST_IN_A_CALL_MS = 10,
    LONGEST_REST_IN_A_CALL_MS = 200,
};

struct heartbeat {
    epochd_job *job;
    pthread_t thread;
    int stop_fd;
    int64_t interval_ms;
};

/* How long to rest for, unless the descriptor has something to read. */
struct rest {
    int64_t ms;
    int fd;
};

static bool take_rest(const struct heartbeat *heartbeat, struct rest rest)
{
    struct pollfd watched[] = {{.fd = heartbeat->stop_fd, .events = POLLIN},
                               {.fd = rest.fd, .events = POLLIN}};
    return poll(watched, COUNT_OF(watched), (int)rest.ms) <= 0 || !watched[0].revents;
}

/* A worker may make no calls for days, with notices piling up or its daemon replaced. */
static struct rest look_after(epochd_job *job, struct rest last, int64_t until_beat_ms)
{
    if (pthread_mutex_trylock(&job->client.mutex) != 0) {
        int64_t ms = FIRST_REST_IN_A_CALL_MS + (last.fd < 0 ? 2 * last.ms : 0);
        ms = ms < LONGEST_REST_IN_A_CALL_MS ? ms : LONGEST_REST_IN_A_CALL_MS;
        return (struct rest){ms < until_beat_ms ? ms : until_beat_ms, -1};
    }
    struct channel *channel = job->client.channel;
    bool cut_off = reconnect_once(job);
    voter_tend(job);
    slots_tend(job);
    bool may_hear = !channel->broken.code || channel->knocked_ms;
    struct rest rest = {cut_off ? REST_WHILE_CUT_OFF_MS : until_beat_ms,
                        may_hear ? channel->socket.private.fd : -1};
    pthread_mutex_unlock(&job->client.mutex);
    return rest;
}

static void *beat(void *argument)
{
    const struct heartbeat *heartbeat = argument;
    epochd_job *job = heartbeat->job;
    pthread_setname_np(pthread_self(), "epochd-beat");
    int64_t beat_at_ms = clock_steady_ms() + heartbeat->interval_ms;
    for (struct rest rest = {0, -1}; take_rest(heartbeat, rest);) {
        int64_t now_ms = clock_steady_ms();
        if (now_ms >= beat_at_ms) {
            channel_tell(job->client.channel, pb_Request_heartbeat_tag, pb_Heartbeat_fields,
                         &(pb_Heartbeat){.calls = job->positions_asked});
            beat_at_ms = now_ms + heartbeat->interval_ms;
        }
        rest = look_after(job, rest, beat_at_ms - now_ms);
    }
    return NULL;
}

struct heartbeat *heartbeat_start(epochd_job *job, struct error *error)
{
    scoped_fd stop_fd = eventfd(0, EFD_CLOEXEC);
    struct heartbeat *heartbeat = stop_fd < 0 ? NULL : malloc(sizeof *heartbeat);
    int errnum = errno;
    if (heartbeat) {
        int64_t interval_ms = job->client.channel->welcome.failure_timeout_ms / BEATS_PER_TIMEOUT;
        heartbeat->job = job;
        heartbeat->stop_fd = stop_fd;
        heartbeat->interval_ms = interval_ms < LONGEST_REST_MS ? interval_ms : LONGEST_REST_MS;
        errnum = parallel_start(&heartbeat->thread, beat, heartbeat);
    }
    if (heartbeat && errnum == 0) {
        scope_take_fd(&stop_fd);
        return heartbeat;
    }
    free(heartbeat);
    error_set_system(error, errnum, "cannot start the heartbeat's thread");
    return NULL;
}

void heartbeat_stop(struct heartbeat *heartbeat)
{
    if (!heartbeat)
        return;
    eventfd_write(heartbeat->stop_fd, 1);
    pthread_join(heartbeat->thread, NULL);
    close(heartbeat->stop_fd);
    free(heartbeat);
}
