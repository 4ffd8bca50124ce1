/* Each of these needs a process of its own, and ends it if a check fails. */
#pragma once

#include <stddef.h>

/* Faults, and then the calm in which the cluster must recover. */
void scenario_storm(void);

/* Each ends with this. */
void scenario_stop_all(void);

/* What grows with the nodes, and must not grow faster. */
struct cost {
    double commit_messages;
    double launch_bytes, relaunch_bytes, idle_bytes, failover_bytes; /* from the catalog */
};

enum {
    RANKS_PER_NODE = 8
};

/* One job with a rank on each of a node's GPUs, and no faults. */
struct cost scenario_scale(size_t nodes);
/* Nodes start, and a job is looked at again only if they matter to it. */
void scenario_newcomers(void);
