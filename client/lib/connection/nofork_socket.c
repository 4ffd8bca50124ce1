#include "client/lib/connection/nofork_socket.h"

#include <pthread.h>
#include <sys/socket.h>

#include "common/scope.h"

static pthread_once_t once = PTHREAD_ONCE_INIT;
static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
static struct private_socket *sockets;

static void lock(void)
{
    pthread_mutex_lock(&mutex);
}

static void unlock(void)
{
    pthread_mutex_unlock(&mutex);
}

static void close_all_in_child(void)
{
    for (; sockets; sockets = sockets->next)
        scope_close(&sockets->fd);
    unlock();
}

static void watch_forks(void)
{
    pthread_atfork(lock, unlock, close_all_in_child);
}

bool private_socket_open(struct private_socket *private, int family, int flags)
{
    pthread_once(&once, watch_forks);
    lock();
    *private =
        (struct private_socket){socket(family, SOCK_STREAM | SOCK_CLOEXEC | flags, 0), sockets};
    if (private->fd >= 0)
        sockets = private;
    unlock();
    return private->fd >= 0;
}

void private_socket_close(struct private_socket *private)
{
    lock();
    for (struct private_socket **link = &sockets; *link; link = &(*link)->next) {
        if (*link == private) {
            *link = private->next;
            scope_close(&private->fd);
            break;
        }
    }
    unlock();
}
