/* Machines, and the daemons on them. A daemon here is what daemon/runtime.c is to a real core. */
#pragma once

#include "daemon/core/core.h"

/* Neither clock starts at 0, which the core may take for "never". */
#define UNIX_START_MS INT64_C(1700000000000)
#define CLOCK_JUMP_MS (INT64_C(400) * 24 * 60 * 60 * 1000)

struct host {
    size_t index;
    char name[24];
    int64_t clock_error_ms, clock_jump_ms;
    struct disk *disk;
    struct daemon *daemon; /* NULL while there is none */
    bool is_off, was_asked_to_rebuild;
    int64_t unmounted_until_ms; /* it has an empty directory in the archive's place */
    int64_t foreign_until_ms;   /* or another cluster's archive */
    int64_t hung_until_ms;      /* its disk does nothing */
    char address[24];           /* the name of some host, and at first its own */
    int64_t rest_ms; /* from the end of its daemon to the start of the next; negative for ever */
};

/* One process. It is never freed, since all that was on its way to it still points here. */
struct daemon {
    struct list in_all;
    struct host *host;
    struct disk *disk;
    char address[24];
    struct core *core; /* a crashed one is left as it was */
    bool alive, ready, stopping, winding_down, finished;
    bool has_lacked_room;
    bool may_fail; /* it was given cause */
    int64_t awake_ms, tick_ms;

    struct blob *loopback;
    size_t loopback_count;
    struct list ends;         /* of links */
    struct list disk_ops;     /* tasks in flight */
    struct list shared_parts; /* that it shares */
    struct socket **sockets;
    size_t socket_count, mapped_slots;
};

void hosts_create(void);
void hosts_retune(struct tuning tuning);
struct host *host_at(size_t index);
struct host *host_any(void);
/* NULL if there is none. */
struct host *host_with_address(const char *address);
/* What the clock of that host says, in Unix time. */
int64_t host_clock_ms(const struct host *host);

/* Does nothing if a daemon is running. */
void host_start(struct host *host);
/* These three need a daemon. The next starts after `rest_ms`. */
void host_stop(struct host *host, int64_t rest_ms);
void host_crash(struct host *host, int64_t rest_ms);
void host_cut_power(struct host *host, int64_t rest_ms);

/* Does nothing if the daemon has ended. */
void daemon_feed(struct daemon *daemon, const struct event *event);
