#include "common/dial.h"

#include <poll.h>

#include "common/address.h"

static int connect_to(const struct dialer *dialer, const struct addrinfo *target,
                      struct error *error)
{
    int fd = dialer->open_socket(dialer->context, target->ai_family);
    int errnum = fd < 0 || connect(fd, target->ai_addr, target->ai_addrlen) < 0 ? errno : 0;
    if (errnum == EINPROGRESS) {
        if (!dialer->await(dialer->context, POLLOUT, error))
            return -1;
        getsockopt(fd, SOL_SOCKET, SO_ERROR, &errnum, &(socklen_t){sizeof errnum});
    }
    if (errnum == 0)
        return fd;
    error_set_system(error, errnum, "cannot connect");
    error->code = ERROR_UNAVAILABLE;
    return -1;
}

static bool shake_hands(const struct dialer *dialer, struct tls *tls, struct error *error)
{
    if (!tls)
        return fail(error, ERROR_UNAVAILABLE, "cannot set up TLS");
    int events;
    while ((events = tls_handshake(tls, error)) > 0)
        if (!dialer->await(dialer->context, (short)events, error))
            return false;
    return events == 0;
}

struct tls *dial(const struct dialer *dialer, const char *address, const struct key *key,
                 enum tls_purpose purpose, struct error *error)
{
    struct addrinfo *targets = address_resolve(address, error);
    if (!targets)
        return NULL;
    int fd = -1;
    for (const struct addrinfo *target = targets; target; target = target->ai_next)
        if ((fd = connect_to(dialer, target, error)) >= 0 || error->code == ERROR_INTERRUPTED)
            break;
    freeaddrinfo(targets);
    if (fd < 0)
        return NULL;

    struct tls *tls = tls_new_caller(fd, key, purpose);
    if (shake_hands(dialer, tls, error))
        return tls;
    tls_free(tls);
    return NULL;
}
