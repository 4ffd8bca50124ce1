/*
 * The core makes every decision and performs no I/O: an event and the time go in, and actions come
 * out. It is single-threaded, and deterministic given its events.
 *
 * After each core_step(), perform all of its actions in order, without calling core_step() again
 * from within one.
 */
#pragma once

#include <syslog.h>

#include "daemon/core/figures.h"
#include "daemon/core/query.h"
#include "daemon/core/task.h"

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
    int64_t keep_finished_ms;
};

/* The strings must outlive the core. */
struct core_settings {
    uint64_t node;       /* the store's identity: a node that is wiped is a different node */
    uint64_t catalog_id; /* of the catalog that the store belongs to, or 0 */
    uint64_t seed;       /* for ids that must differ from all others */
    const char *node_name;
    const char *address, *domain; /* may be empty */
    const char *release;
    const char *catalog;
    const char *state_dir;
    uint64_t state_inode;
    uint32_t uid, pid;
    bool serves_all_users;
    size_t max_connections;
    int64_t failure_timeout_ms; /* a rank or a node that is silent for this long has failed */
    bool has_archive;
    bool is_volatile; /* the state directory is in memory */
    struct tuning tuning;
};

struct moment {
    int64_t steady_ms; /* for deadlines */
    int64_t unix_ms;   /* for people */
};

enum event_kind {
    EVENT_START, /* the first event */
    EVENT_TICK,  /* the deadline has come, and all waiting input has been delivered */
    EVENT_STOP,  /* finish what was handed over, and take on nothing new */
    EVENT_RETUNE,
    EVENT_CONNECTED,
    EVENT_FRAME,
    EVENT_OVERSIZED_FRAME, /* only `size` is known */
    EVENT_DISCONNECTED,    /* not sent for a connection that the core has closed */
    EVENT_PEER_MESSAGE,
    EVENT_PEER_LOST, /* messages to or from the node may have been dropped */
    EVENT_TASK_DONE,
    EVENT_QUERY_DONE,
};

struct caller {
    enum {
        CALLER_LOCAL,       /* the kernel gives uid and pid */
        CALLER_USER_KEY,    /* the key gives the uid */
        CALLER_CLUSTER_KEY, /* an administrator, who may act as any user */
    } kind;
    uint32_t uid, pid;
    bool is_too_hasty; /* its user is far past LIMIT_CONNECT_RATE */
};

struct event {
    enum event_kind kind;
    uint32_t connection;  /* a small number, which may be used again once it is closed */
    struct caller caller; /* of a new connection */
    uint64_t node;        /* the sender of a peer message, or the peer that was lost */
    int64_t silent_ms;    /* for how long a lost peer has not been heard */
    const uint8_t *data;  /* borrowed for the step */
    size_t size;
    struct task *task;
    struct query *query;
    const struct tuning *tuning;
};

enum action_kind {
    ACTION_READY,        /* accept clients */
    ACTION_FAILED,       /* text: this node cannot go on; exit */
    ACTION_WINDING_DOWN, /* only background work is left: end watches, and wait for no catalog */
    ACTION_STOPPED,      /* after EVENT_STOP, nothing is left to do */
    ACTION_SEND,         /* connection, message, fd */
    ACTION_CLOSE,        /* connection, after what was sent to it */
    ACTION_SEND_TO_PEER, /* node, message, and its address as text, if known; it may be this node */
    ACTION_RUN_TASK,     /* task */
    ACTION_RUN_QUERY,    /* query */
    ACTION_LOG,          /* priority, text, subject */
};

/* What a line of the log is about. */
struct subject {
    char *job; /* NULL if it is about no job, and then the rest means nothing */
    uint32_t uid;
    uint64_t attempt; /* or 0 */
    bool has_rank;
    uint32_t rank;
};

/* Whoever performs an action owns its message, its fd, its text and its subject's job. */
struct action {
    enum action_kind kind;
    uint32_t connection;
    uint64_t node;
    struct blob message;
    int fd; /* to attach, or -1 */
    struct task *task;
    struct query *query;
    int priority; /* as in syslog */
    char *text;
    struct subject subject;
};

struct core *core_new(const struct core_settings *settings);
/* Only after ACTION_STOPPED. */
void core_free(struct core *core);

/* Returns the steady time at which EVENT_TICK is due. */
int64_t core_step(struct core *core, const struct event *event, struct moment now);
bool core_next_action(struct core *core, struct action *action);

/* As of the last step, at no cost to the disk or the catalog. Free them with figures_clear(). */
struct figures core_figures(const struct core *core);
/* Adds those of each job, which cost more than all the rest. */
void core_list_jobs(const struct core *core, struct figures *figures);
