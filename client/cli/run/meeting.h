/* How the processes of a run find each other. */
#pragma once

#include "client/cli/run/group.h"
#include "client/cli/run/plan.h"

/* What they have settled. The addresses are empty unless several daemons form a cluster. */
struct terms {
    char run_id[LIMIT_TOKEN_BYTES + 1];
    uint32_t daemons;
    struct key cluster_key;
    char listen[LIMIT_ADDRESS_BYTES + 1];
    char catalog[LIMIT_CATALOG_BYTES + 1]; /* empty on the head */
    int port_holder;                       /* of `listen`; to be closed, unless it is -1 */
};

/*
 * Blocks until all have come. If any has a `problem`, all fail with it. The caller closes the group
 * either way.
 */
bool meeting_hold(const struct plan *plan, const struct error *problem, struct group *group,
                  struct terms *terms, struct error *error);
