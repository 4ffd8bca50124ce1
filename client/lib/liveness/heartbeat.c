#include "client/lib/liveness/heartbeat.h"

#include <poll.h>
#include <stdlib.h>
#include <sys/eventfd.h>

#include "client/lib/job/save_agreement.h"
#include "client/lib/job/supervisor.h"
#include "client/lib/liveness/reconnect.h"
#include "client/lib/save/slots.h"
#include "client/lib/tensors/resident.h"
#include "common/parallel.h"
#include "common/scope.h"

enum {
    MAX_INTERVAL_MS = 1000,
    PAUSE_WHILE_DISCONNECTED_MS = 100,
    /* A call that is under way reads the notices itself, or will soon be over. */
    FIRST_PAUSE_IN_A_CALL_MS = 10,
    MAX_PAUSE_IN_A_CALL_MS = 200,
    /* A program that leaves its restored checkpoint open is done with it by then. */
    RESIDENT_IDLE_MS = 60 * 1000,
};

struct heartbeat {
    epochd_job *job;
    pthread_t thread;
    int stop_fd;
    int64_t interval_ms;
    uint64_t reported_edges;
};

/* How long to sleep, unless the descriptor has something to read. */
struct pause {
    int64_t ms;
    int fd;
};

static bool sleep_unless_stopped(const struct heartbeat *heartbeat, struct pause next)
{
    struct pollfd watched[] = {{.fd = heartbeat->stop_fd, .events = POLLIN},
                               {.fd = next.fd, .events = POLLIN}};
    return poll(watched, COUNT_OF(watched), (int)next.ms) <= 0 || !watched[0].revents;
}

/* A worker may make no calls for days, with notices piling up or its daemon replaced. */
static struct pause do_background_work(epochd_job *job, struct pause last, int64_t until_beat_ms)
{
    if (pthread_mutex_trylock(&job->client.mutex) != 0) {
        int64_t ms = FIRST_PAUSE_IN_A_CALL_MS + (last.fd < 0 ? 2 * last.ms : 0);
        ms = ms < MAX_PAUSE_IN_A_CALL_MS ? ms : MAX_PAUSE_IN_A_CALL_MS;
        return (struct pause){ms < until_beat_ms ? ms : until_beat_ms, -1};
    }
    struct channel *channel = job->client.channel;
    bool is_disconnected = reconnect_once(job);
    save_agreement_tick(job);
    slots_release_unused(job);
    residents_release(job, RESIDENT_IDLE_MS);
    bool expects_input = !channel->broken.code || channel->hello_sent_ms;
    struct pause next = {is_disconnected ? PAUSE_WHILE_DISCONNECTED_MS : until_beat_ms,
                         expects_input ? channel->transport.socket.fd : -1};
    pthread_mutex_unlock(&job->client.mutex);
    return next;
}

/* A call that waits has a deadline of its own, so it counts as progress. */
static void report_progress(struct heartbeat *heartbeat)
{
    epochd_job *job = heartbeat->job;
    uint64_t edges = job->call_edges;
    bool is_in_a_call = edges % 2 == 0;
    if (edges != heartbeat->reported_edges || is_in_a_call)
        supervisor_report_progress(job);
    heartbeat->reported_edges = edges;
}

static void *run_heartbeat(void *argument)
{
    struct heartbeat *heartbeat = argument;
    epochd_job *job = heartbeat->job;
    pthread_setname_np(pthread_self(), "epochd-beat");
    int64_t beat_at_ms = clock_steady_ms() + heartbeat->interval_ms;
    for (struct pause next = {0, -1}; sleep_unless_stopped(heartbeat, next);) {
        int64_t now_ms = clock_steady_ms();
        if (now_ms >= beat_at_ms) {
            job_send_heartbeat(job, (pb_Heartbeat){0});
            beat_at_ms = now_ms + heartbeat->interval_ms;
            report_progress(heartbeat);
        }
        next = do_background_work(job, next, beat_at_ms - now_ms);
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
        *heartbeat = (struct heartbeat){.job = job, .stop_fd = stop_fd};
        heartbeat->interval_ms = interval_ms < MAX_INTERVAL_MS ? interval_ms : MAX_INTERVAL_MS;
        errnum = parallel_start(&heartbeat->thread, run_heartbeat, heartbeat);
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
