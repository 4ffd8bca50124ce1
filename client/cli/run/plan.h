/* Which daemon a run uses, and with which archive. */
#pragma once

#include <limits.h>

#include "client/cli/run/allocation.h"

struct plan {
    const struct run_options *options;
    struct allocation allocation;
    struct channel_options connection; /* the address is the user's, or NULL */
    int64_t given_timeout_ms;          /* or 0 */
    bool is_private;
    char own_socket[PATH_MAX]; /* of a daemon that has started by itself on --state-dir */
    char archive[PATH_MAX];    /* absolute, or empty */
};

/* Fails if the job could start afresh although it has been saved. The allocation must be read. */
bool plan_choose_daemon(struct plan *plan, struct error *error);

/* How long to wait for the other nodes, or for a daemon to be ready. */
int64_t plan_start_timeout_ms(const struct plan *plan);
/* Makes a path absolute, with no slash at its end. */
void plan_resolve_path(const char *given, char path[PATH_MAX]);
