#include "client/lib/heartbeat.h"

#include <semaphore.h>
#include <signal.h>
#include <stdlib.h>
#include <time.h>

static_assert(HEARTBEAT_INTERVAL_MS % 1000 == 0, "the interval is kept in whole seconds");

struct heartbeat {
    epochd_job *job;
    pthread_t thread;
    sem_t stop;
};

static bool rest(struct heartbeat *heartbeat)
{
    struct timespec until;
    clock_gettime(CLOCK_MONOTONIC, &until);
    until.tv_sec += HEARTBEAT_INTERVAL_MS / 1000;
    return sem_clockwait(&heartbeat->stop, CLOCK_MONOTONIC, &until) < 0;
}

static void *beat(void *argument)
{
    struct heartbeat *heartbeat = argument;
    epochd_job *job = heartbeat->job;
    pthread_setname_np(pthread_self(), "epochd-beat");
    while (rest(heartbeat)) {
        channel_send_heartbeat(job->channel);
        /* A worker that makes no calls for days must not let its notices pile up in the daemon. */
        if (pthread_mutex_trylock(&job->mutex) == 0) {
            channel_poll(job->channel);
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
        heartbeat->job = job;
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
