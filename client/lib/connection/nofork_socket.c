#include "client/lib/connection/nofork_socket.h"

#include <pthread.h>
#include <sys/socket.h>

#include "common/scope.h"

static pthread_once_t once = PTHREAD_ONCE_INIT;
static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
static struct nofork_socket *sockets;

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

bool nofork_socket_open(struct nofork_socket *handle, int family, int flags)
{
    pthread_once(&once, watch_forks);
    lock();
    *handle =
        (struct nofork_socket){socket(family, SOCK_STREAM | SOCK_CLOEXEC | flags, 0), sockets};
    if (handle->fd >= 0)
        sockets = handle;
    unlock();
    return handle->fd >= 0;
}

void nofork_socket_close(struct nofork_socket *handle)
{
    lock();
    for (struct nofork_socket **link = &sockets; *link; link = &(*link)->next) {
        if (*link == handle) {
            *link = handle->next;
            scope_close(&handle->fd);
            break;
        }
    }
    unlock();
}
