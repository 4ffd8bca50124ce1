#include "client/lib/environment/signals.h"

#include <errno.h>
#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>
#include <unistd.h>

enum {
    SIGNAL_COUNT = 64
};

static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
static struct caught {
    atomic_uint arrivals;
    _Atomic pid_t pid; /* that has installed the handler */
    unsigned users;
    struct sigaction previous;
} caught[SIGNAL_COUNT];

/*
 * Launchers signal a worker's forked children along with it. If a data loader died of that, the
 * worker would fail before its save. Its parent and the worker must still be able to end it.
 */
static bool is_meant_for_the_worker(const siginfo_t *info, pid_t worker)
{
    pid_t sender = info->si_pid;
    return sender != getpid() && sender != getppid() && sender != worker && kill(worker, 0) == 0;
}

static void on_signal(int number, siginfo_t *info, void *context)
{
    (void)context;
    int errnum = errno;
    struct caught *signal = &caught[number - 1];
    if (signal->pid == getpid()) {
        signal->arrivals++;
    } else if (!is_meant_for_the_worker(info, signal->pid)) {
        sigaction(number, &signal->previous, NULL);
        raise(number);
    }
    errno = errnum;
}

static bool install(int number, struct error *error)
{
    struct caught *signal = &caught[number - 1];
    struct sigaction ours = {.sa_sigaction = on_signal, .sa_flags = SA_SIGINFO | SA_RESTART};
    struct sigaction previous;
    if (signal->pid != getpid())
        signal->users = 0;
    signal->pid = getpid();
    if (sigaction(number, &ours, &previous) < 0)
        return fail(error, ERROR_INVALID, "signal %d cannot be caught", number);
    if (previous.sa_sigaction != on_signal)
        signal->previous = previous;
    return true;
}

bool signals_catch(struct signals *signals, int number, struct error *error)
{
    if (number < 1 || number > SIGNAL_COUNT)
        return fail(error, ERROR_INVALID, "there is no signal %d", number);
    uint64_t bit = UINT64_C(1) << (number - 1);
    pthread_mutex_lock(&mutex);
    unsigned earlier = caught[number - 1].arrivals;
    bool installed = install(number, error);
    if (installed && !(signals->set & bit)) {
        caught[number - 1].users++;
        signals->set |= bit;
        signals->earlier += earlier;
    }
    pthread_mutex_unlock(&mutex);
    return installed;
}

void signals_release(const struct signals *signals)
{
    pthread_mutex_lock(&mutex);
    for (uint64_t set = signals->set; set; set &= set - 1) {
        int number = __builtin_ctzll(set) + 1;
        struct sigaction current;
        /* The program may have installed a handler of its own since. */
        if (--caught[number - 1].users == 0 && sigaction(number, NULL, &current) == 0 &&
            current.sa_sigaction == on_signal)
            sigaction(number, &caught[number - 1].previous, NULL);
    }
    pthread_mutex_unlock(&mutex);
}

bool signals_have_arrived(const struct signals *signals)
{
    unsigned count = 0;
    for (uint64_t set = signals->set; set; set &= set - 1)
        count += caught[__builtin_ctzll(set)].arrivals;
    return count != signals->earlier;
}
