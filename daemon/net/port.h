/* The daemon's one TCP port. Nothing gets past it without a key. */
#pragma once

#include <uv.h>

#include "common/tls.h"

struct port;

/* Takes over the socket and its TLS, whose handshake is done. */
typedef void port_admitted(void *context, int fd, struct tls *tls);

struct port *port_open(uv_loop_t *loop, const char *address, const struct keyring *keys,
                       port_admitted *admitted, void *context, struct error *error);
void port_close(struct port *port);
