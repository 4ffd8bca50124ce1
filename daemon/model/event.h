/* All that goes into the core, and all that comes out of it. */
#pragma once

#include <syslog.h>

#include "daemon/base/memory.h"
#include "daemon/model/query.h"
#include "daemon/model/settings.h"
#include "daemon/model/task.h"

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
    bool is_over_rate; /* its user is far past LIMIT_CONNECT_RATE */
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
    ACTION_READY,         /* accept clients */
    ACTION_FAILED,        /* text: this node cannot go on; exit */
    ACTION_RESTART,       /* the store has a new identity: start again */
    ACTION_WINDING_DOWN,  /* only background work is left: end watches, and wait for no catalog */
    ACTION_STOPPED,       /* after EVENT_STOP, nothing is left to do */
    ACTION_STOPPED_SHORT, /* the same, but the time ran out before all was archived */
    ACTION_SEND,          /* connection, message, fd */
    ACTION_CLOSE,         /* connection, after what was sent to it */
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
    int fd;        /* to attach, or -1 */
    bool lends_fd; /* it stays the core's, and open until a later action */
    struct task *task;
    struct query *query;
    int priority; /* as in syslog */
    char *text;
    struct subject subject;
};
