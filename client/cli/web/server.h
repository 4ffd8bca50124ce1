/* The HTTP server of `epochctl web`. It answers on threads of its own. */
#pragma once

#include "client/cli/web/access.h"
#include "client/cli/web/source.h"

struct server {
    struct source *source;
    struct token token;
    uint16_t port;
    struct MHD_Daemon *http;
};

/* Port 0 is any that is free. The server must stay in place, and the source open, until the stop.
 */
bool server_start(struct server *server, struct source *source, uint16_t port, struct error *error);
/* Interrupts the source, and waits for the threads. */
void server_stop(struct server *server);
