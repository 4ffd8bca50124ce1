/* A connection between two processes of a run. Each message is JSON, in one TLS record. */
#pragma once

#include <jansson.h>

#include "common/address.h"
#include "common/tls.h"

/* All zeros is one that is closed. */
struct link {
    struct tls *tls;
    int fd;
};

/* These block, for a few seconds at most. */
bool link_dial(struct link *link, const char *address, const struct key *key, struct error *error);
bool link_accept(struct link *link, int listener, const struct key *key);
/* A failure closes the link. Takes the reference. */
void link_send(struct link *link, json_t *message);
/* NULL if none comes in that time, or if the link has ended, which closes it. */
json_t *link_receive(struct link *link, int wait_ms);
void link_close(struct link *link);

/* For poll(), which passes over the -1 of one that is closed. */
int link_fd(const struct link *link);

/* This end's address without its port, as HOST:PORT would have it. */
void link_own_host(const struct link *link, char host[LIMIT_ADDRESS_BYTES + 1]);

/*
 * Binds a TCP port on all addresses, and gives the socket, or -1. A port of 0 is replaced by a free
 * one. While the socket is open and not listening, a daemon can still listen there, and the kernel
 * gives the port to no other.
 */
int link_bind_port(uint16_t *port, struct error *error);
