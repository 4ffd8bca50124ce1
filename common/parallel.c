#include "common/parallel.h"

#include <sched.h>
#include <signal.h>

int parallel_start(pthread_t *thread, parallel_work *work, void *context)
{
    /* The thread inherits this mask, and so never takes a signal meant for the program. */
    sigset_t all;
    sigset_t previous;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &previous);
    int errnum = pthread_create(thread, NULL, work, context);
    pthread_sigmask(SIG_SETMASK, &previous, NULL);
    return errnum;
}

unsigned parallel_cpus(void)
{
    cpu_set_t allowed;
    int count = sched_getaffinity(0, sizeof allowed, &allowed) == 0 ? CPU_COUNT(&allowed)
                                                                    : PARALLEL_MAX_THREADS;
    return count < PARALLEL_MAX_THREADS ? (unsigned)count : PARALLEL_MAX_THREADS;
}

void parallel_run(unsigned threads, parallel_work *work, void *context)
{
    pthread_t others[PARALLEL_MAX_THREADS];
    unsigned count = 0;
    while (count + 1 < threads && count + 1 < PARALLEL_MAX_THREADS &&
           parallel_start(&others[count], work, context) == 0)
        count++;
    work(context);
    while (count > 0)
        pthread_join(others[--count], NULL);
}
