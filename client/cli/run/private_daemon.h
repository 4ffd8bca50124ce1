/* A daemon for one run on one node, and the directory that it has there. */
#pragma once

#include "client/cli/run/meeting.h"

struct private_daemon {
    char directory[PATH_MAX]; /* has the socket, the key and the store */
    char store[PATH_MAX], socket[PATH_MAX];
    char link[PATH_MAX]; /* by which the Slurm job's other steps find it, or empty */
    int lock;            /* of the directory, or -1 if this process does not run the daemon */
    int lifeline;        /* its standard input, whose end stops it; or -1 */
    bool had_store;      /* from an earlier run */
    pid_t pid;           /* 0 while it is not running */
};

#define PRIVATE_DAEMON_INIT                                                                        \
    {                                                                                              \
        .lock = -1, .lifeline = -1                                                                 \
    }

/*
 * Chooses the directory. The node's first process also locks it, and removes what an earlier run
 * has left there unless that is still of use. Blocks.
 */
bool private_daemon_prepare(struct private_daemon *daemon, const struct plan *plan,
                            struct error *error);
/* Also after it has died. Does not wait until it is ready. */
bool private_daemon_start(struct private_daemon *daemon, const struct plan *plan,
                          const struct terms *terms, struct error *error);
/* It then logs only errors, and so not that the other nodes are going. */
void private_daemon_expect_stop(const struct private_daemon *daemon);
/* Does not wait until it has. */
void private_daemon_stop(struct private_daemon *daemon);
/* Once it has exited. A directory without an archive behind it is always kept. */
void private_daemon_clean_up(struct private_daemon *daemon, const struct plan *plan,
                             bool keeps_store);
