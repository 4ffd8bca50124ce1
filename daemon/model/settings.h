/* What the core is told of its node and its configuration. */
#pragma once

#include "daemon/model/message.h"

enum {
    /* The archive has all that the jobs' policies keep, and stands in for the nodes. */
    ARCHIVE_KEEP_ALL = 0
};

/* What one user may take of this node. 0 is no bound. */
struct quota {
    uint64_t disk_bytes, snapshot_bytes, connections;
};

/* The settings that may change while the core runs. */
struct tuning {
    uint64_t snapshot_budget_bytes;
    struct quota quota;
    uint64_t reserve_bytes, reserve_percent; /* of the disk; their sum stays free */
    uint32_t archive_keep;
    int64_t repair_after_ms;
    int64_t stall_after_ms, expire_after_ms, scrub_every_ms; /* 0 for never */
    int64_t keep_finished_ms, stop_timeout_ms;
    int64_t keep_in_memory_ms; /* 0 for not at all */
};

/* The strings must outlive the core. */
struct core_settings {
    uint64_t node;       /* the store's identity: a node that is wiped is a different node */
    uint64_t catalog_id; /* of the catalog that the store belongs to, or 0 */
    uint64_t seed;       /* for ids that must differ from all others */
    const char *node_name;
    const char *address, *domain; /* may be empty */
    const char *release;
    const char *keys; /* in words, or NULL */
    const char *catalog;
    const char *state_dir;
    uint64_t state_inode;
    uint32_t uid, pid;
    bool serves_all_users;
    size_t max_connections;
    int64_t failure_timeout_ms; /* a rank or a node that is silent for this long has failed */
    int64_t idle_timeout_ms;    /* after which the daemon is stopped, or 0 */
    const char *archive;        /* its address, or NULL */
    bool serves_catalog;        /* to other nodes */
    const Pb__KnownNodes *known_nodes; /* as the store has them, or NULL */
    int64_t last_alive_ms; /* when an earlier daemon of this store last coordinated, as Unix time */
    bool is_volatile;      /* the state directory is in memory */
    size_t entries_per_change; /* 0 for LIMIT_ENTRIES_PER_CHANGE */
    struct tuning tuning;
};
