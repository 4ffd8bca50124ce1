#include "client/lib/heartbeat.h"

#include <semaphore.h>
#include <signal.h>
#include <stdlib.h>

#include "client/lib/reconnect.h"

enum {
    LONGEST_REST_MS = 1000,
    REST_WHILE_CUT_OFF_MS = 100,
};

struct heartbeat {
    epochd_job *job;
    pthread_t thread;
    sem_t stop;
    int64_t interval_ms;
};

static bool rest(struct heartbeat *heartbeat, int64_t ms)
{
    int64_t until_ms = clock_steady_ms() + ms;
    struct timespec until = {until_ms / 1000, until_ms % 1000 * 1000000};
    return sem_clockwait(&heartbeat->stop, CLOCK_MONOTONIC, &until) < 0;
}

static void *beat(void *argument)
{
    struct heartbeat *heartbeat = argument;
    epochd_job *job = heartbeat->job;
    pthread_setname_np(pthread_self(), "epochd-beat");
    bool cut_off = false;
    while (rest(heartbeat, cut_off ? REST_WHILE_CUT_OFF_MS : heartbeat->interval_ms)) {
        channel_send_heartbeat(job->channel);
        /* A worker may make no calls for days, with notices piling up or its daemon replaced. */
        if (pthread_mutex_trylock(&job->mutex) == 0) {
            cut_off = reconnect_once(job);
            pthread_mutex_unlock(&job->mutex);
        }
    }
    return NULL;
}

struct heartbeat *heartbeat_start(epochd_job *job, struct error *error)
{
    struct heartbeat *heartbeat = malloc(sizeof *heartbeat);
    int errnum = ENOMEM;
    if (heartbeat) {
        int64_t interval_ms = job->channel->welcome.failure_timeout_ms / BEATS_PER_TIMEOUT;
        heartbeat->job = job;
        heartbeat->interval_ms = interval_ms < LONGEST_REST_MS ? interval_ms : LONGEST_REST_MS;
        sem_init(&heartbeat->stop, 0, 0);
        /* The thread inherits this mask, and so never takes a signal meant for the program. */
        sigset_t all;
        sigset_t previous;
        sigfillset(&all);
        pthread_sigmask(SIG_SETMASK, &all, &previous);
        errnum = pthread_create(&heartbeat->thread, NULL, beat, heartbeat);
        pthread_sigmask(SIG_SETMASK, &previous, NULL);
    }
    if (errnum == 0)
        return heartbeat;
    free(heartbeat);
    error_set_system(error, errnum, "cannot start the heartbeat's thread");
    return NULL;
}

void heartbeat_stop(struct heartbeat *heartbeat)
{
    if (!heartbeat)
        return;
    sem_post(&heartbeat->stop);
    pthread_join(heartbeat->thread, NULL);
    sem_destroy(&heartbeat->stop);
    free(heartbeat);
}
