/*
 * The processes of a run, once they have met. Each has a link to the head, which tells all what any
 * has told it. One that is alone is a head with no links.
 */
#pragma once

#include <poll.h>

#include "client/cli/run/link.h"

enum news_flag {
    NEWS_WARNED = 1 << 0,       /* by a signal: save and stop */
    NEWS_TERMINATED = 1 << 1,   /* likewise, and the sender will not wait for more */
    NEWS_INTERRUPTED = 1 << 2,  /* by Ctrl-C: no restart */
    NEWS_TOLD_TO_STOP = 1 << 3, /* by an operator */
    NEWS_END = 1 << 4,          /* end the command now */
    NEWS_FAILED = 1 << 5,       /* the command has */
    NEWS_STOPPED = 1 << 6,      /* it has ended before its job had finished, and not by a failure */
    NEWS_BROKEN = 1 << 7,       /* a node or a daemon is lost, so there can be no launch */
    NEWS_LAST_LAUNCH = 1 << 8,
    NEWS_NOT_ARCHIVED = 1 << 9,
    NEWS_STORES_NEEDED = 1 << 10, /* they have something that the archive lacks */
};

struct news {
    unsigned flags;
    int status;                       /* of the first failure */
    char cause[LIMIT_TEXT_BYTES + 1]; /* likewise; or empty */
};

struct member {
    struct link link;
    char node[LIMIT_NAME_BYTES + 1];
    bool has_arrived, is_lost;
};

struct group {
    bool is_head;
    struct member *members; /* the head's others, or else the head */
    size_t count;
    struct news news;   /* all that has been heard */
    bool is_waiting;    /* at a barrier */
    struct news agreed; /* as all had it at the last barrier */
};

/* A cause counts only if there is none yet. It may be NULL. */
void group_tell(struct group *group, unsigned flags, int status, const char *cause);
/* Call group_read() until `is_waiting` is false. Those that are lost are not awaited. */
void group_arrive(struct group *group);
/* Straight after a barrier, on all: the next launch knows nothing of the last. */
void group_forget_failure(struct group *group);

/* Fills in `count` of them. Returns whether there is input that poll() would not see. */
bool group_watch(const struct group *group, struct pollfd *watched);
/* After poll(). Reads at most one message from each. */
void group_read(struct group *group, const struct pollfd *watched);
void group_close(struct group *group);
