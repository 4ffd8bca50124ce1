/* Threads that take no signals, for work that one core cannot do at the speed of memory. */
#pragma once

#include <pthread.h>

enum {
    /* More gain little on memory, and a node runs several ranks at once. */
    PARALLEL_MAX_THREADS = 8
};

typedef void *parallel_work(void *context);

/* As pthread_create(). */
int parallel_start(pthread_t *thread, parallel_work *work, void *context);
/* How many CPUs this thread may use, up to PARALLEL_MAX_THREADS. */
unsigned parallel_cpus(void);
/* Runs it on this thread and up to `threads` - 1 others, so any one must be able to do it all. */
void parallel_run(unsigned threads, parallel_work *work, void *context);
