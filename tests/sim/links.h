/* The network between nodes. Messages arrive in order, or else both ends learn of the loss. */
#pragma once

#include "tests/sim/host.h"

/* How the other ends learn that a daemon has gone. */
enum parting {
    PARTING_ORDERLY, /* after all that it had sent */
    PARTING_ABRUPT,  /* at once */
    PARTING_SILENT,  /* by the time-out */
};

struct traffic {
    uint64_t messages, bytes;
};

/* Takes over the message. `address` may be NULL. */
void links_send(struct daemon *daemon, uint64_t node, const char *address, struct blob message);
void links_part(struct daemon *daemon, enum parting parting);
/* The daemon with that identity at that address, if a call from `caller` gets through now. */
struct daemon *links_reach(const struct daemon *caller, uint64_t node, const char *address);
struct traffic links_traffic(void);

/* Holds up all that goes one way. A link that is silent for the failure time-out ends. */
void links_block(const struct host *from, const struct host *to, int64_t until_ms);
/* Returns false if it has no link. */
bool links_reset_any(struct daemon *daemon);
