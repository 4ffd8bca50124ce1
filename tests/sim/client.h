/* A process that talks to its node's daemon, by the rules of client/lib/connection/channel.c. */
#pragma once

#include "tests/sim/host.h"

struct client;

/* `reply` is the one that was expected, or a failure. */
typedef void client_then(struct client *client, const Pb__Reply *reply);

/* Clients are never freed. */
struct client {
    struct list in_all;
    char name[32];
    struct host *host;
    uint32_t uid;
    int64_t timeout_ms;
    void (*hear)(struct client *client, const Pb__Reply *notice);
    void (*lose)(struct client *client); /* the connection has ended; may be NULL */
    bool ended;
    int64_t awake_ms;

    struct socket *socket; /* NULL while there is no connection */
    bool greeted, may_return;
    int attached_fd;

    client_then *then; /* NULL unless it is waiting */
    Pb__Reply__BodyCase expected;
    int64_t asked_ms, heard_ms;
    bool watched;
};

/* An initializer: `REQUEST(JOIN, join, &join)`. */
#define REQUEST(KIND, field, body)                                                                 \
    (&(Pb__Request)MESSAGE(request, .body_case = PB__REQUEST__BODY_##KIND, .field = (body)))

static inline enum error_code failure_of(const Pb__Reply *reply)
{
    return reply->body_case == PB__REPLY__BODY_FAILURE ? reply->failure->code : ERROR_NONE;
}

/* The caller has filled in the first group of fields. */
void client_begin(struct client *client);
/* Closes its connection, as the end of a process does. */
void client_end(struct client *client);
/* In these three, `then` is called at once if there is no connection to be had. */
void client_connect(struct client *client, client_then *then);
void client_call(struct client *client, const Pb__Request *request, Pb__Reply__BodyCase expected,
                 client_then *then);
void client_await_notice(struct client *client, client_then *then);
void client_tell(struct client *client, const Pb__Request *request);
void client_hang_up(struct client *client);
/* Whether the daemon, too, still has the connection. */
bool client_is_served(const struct client *client);
/* Both sides find the connection closed. */
void client_drop_connection(struct client *client);

/* NULL if all have ended. */
struct client *clients_find_running(void);
void clients_end_on(const struct host *host);

/* The daemon's side. The first takes over the message. */
void clients_send(struct daemon *daemon, uint32_t connection, struct blob message, int fd);
void clients_close(struct daemon *daemon, uint32_t connection);
void clients_lose_daemon(struct daemon *daemon);
