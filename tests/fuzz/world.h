/* Real cores and real stores, in the scratch directory, on one thread and a clock of their own. */
#pragma once

#include "daemon/archive/archive.h"
#include "daemon/core/core.h"
#include "daemon/store/store.h"
#include "tests/fuzz/table.h"

enum {
    HOSTS = 2,
    CLIENTS = 8,
};

struct host {
    const char *name; /* also of its state directory */
    struct store store;
    struct archive archive;
    struct core *core; /* NULL while it is not running */
    bool ready, stopping, winding_down, stopped;
};

/* Its index is its connection's number. */
struct client {
    bool connected;
    char *work_prefix;
    uint64_t ticket, poll;
};

struct world {
    struct host hosts[HOSTS];
    size_t host_count;
    bool has_archive, is_strict;
    struct client clients[CLIENTS];
    uint64_t launch; /* the last that a client was told of */
    struct table catalog;
    struct moment now;
    struct delivery *queue;
    size_t queued, steps, starts;

    /* The target's hooks, which may be NULL. */
    void (*on_reply)(struct blob packed, const Pb__Reply *reply);
    /* Returns whether the message, which it borrows, is still to be delivered. */
    bool (*on_message)(struct world *world, struct host *from, struct host *to, struct blob packed);
    void (*on_step)(struct world *world, size_t index);
    void *context;
};

void world_open(struct world *world);
/* Stops the nodes. Returns false if one would not, whose memory is then written off. */
bool world_close(struct world *world);

void world_feed(struct world *world, struct host *host, const struct event *event);
/* Takes over the message. */
void world_post(struct world *world, const struct host *from, struct host *to, struct blob packed);
/* Does at most that many of the tasks, queries and messages that are waiting. */
void world_work(struct world *world, size_t most);
void world_wait(struct world *world, int64_t ms);
/* Once it has stopped, it starts again with the next wait. */
void world_stop(struct world *world, struct host *host);
void world_cut_link(struct world *world);

/* Adds the paths of the files in all stores that match the pattern. */
void world_list_files(const char *pattern, struct names *paths);
