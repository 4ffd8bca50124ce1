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
    _Atomic pid_t pid; /* of the worker, in its children too */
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

/* PyTorch's handler in a data loader looks at the sender, which raise() would change. */
static void pass_on(int number, const struct sigaction *handler, siginfo_t *info, void *context)
{
    sigaction(number, handler, NULL);
    if (handler->sa_flags & SA_SIGINFO)
        handler->sa_sigaction(number, info, context);
    else
        raise(number);
}

static void on_signal(int number, siginfo_t *info, void *context)
{
    int errnum = errno;
    struct caught *signal = &caught[number - 1];
    if (signal->pid == getpid()) {
        signal->arrivals++;
    } else if (!is_meant_for_the_worker(info, signal->pid)) {
        pass_on(number, &signal->previous, info, context);
    }
    errno = errnum;
}

static bool install(int number, pid_t worker, struct error *error)
{
    struct caught *signal = &caught[number - 1];
    struct sigaction ours = {.sa_sigaction = on_signal, .sa_flags = SA_SIGINFO | SA_RESTART};
    struct sigaction previous;
    if (signal->pid != worker)
        signal->users = 0;
    signal->pid = worker;
    if (sigaction(number, &ours, &previous) < 0)
        return fail(error, ERROR_INVALID, "signal %d cannot be caught", number);
    if (previous.sa_sigaction != on_signal)
        signal->previous = previous;
    return true;
}

static bool check_number(int number, struct error *error)
{
    return (number >= 1 && number <= SIGNAL_COUNT) ||
           fail(error, ERROR_INVALID, "there is no signal %d", number);
}

/* Without the mutex, which a forked child may have inherited locked. */
bool signals_leave_to(pid_t worker, int number, struct error *error)
{
    if (worker <= 0 || worker == getpid())
        return fail(error, ERROR_INVALID, "%d is not the pid of another process", worker);
    return check_number(number, error) && install(number, worker, error);
}

bool signals_is_unclaimed(int number)
{
    struct sigaction current;
    return sigaction(number, NULL, &current) == 0 &&
           (current.sa_handler == SIG_DFL || current.sa_sigaction == on_signal);
}

bool signals_catch(struct signals *signals, int number, struct error *error)
{
    if (!check_number(number, error))
        return false;
    uint64_t bit = UINT64_C(1) << (number - 1);
    pthread_mutex_lock(&mutex);
    unsigned earlier = caught[number - 1].arrivals;
    bool installed = install(number, getpid(), error);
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
