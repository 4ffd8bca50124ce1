/* What workers and readers have in common: a channel, the lock that guards it, and warnings. */
#pragma once

#include "client/lib/base/api.h"
#include "client/lib/connection/channel.h"

enum {
    /* A program that never reads its warnings keeps the first few. */
    CLIENT_MAX_WARNINGS = 8
};

struct client {
    pid_t pid;
    pthread_mutex_t mutex;
    unsigned refs;
    struct channel *channel; /* owned; NULL once closed */
    char *warnings[CLIENT_MAX_WARNINGS];
    size_t warning_count;
};

/*
 * Allocates an object of that size, which starts with a client. The caller has its lock and its one
 * reference. Returns NULL without memory.
 */
void *client_new_locked(size_t size);
/* Fails in a forked child, once closed, and for a call from within another. */
bool client_lock(struct client *client, struct error *error);
/* Returns the status for `succeeded`, so that a public call can end with it. */
epochd_status client_unlock(struct client *client, bool succeeded);
/* Not while locked. The last reference closes the channel, and frees the object. */
void client_unref(struct client *client);

/* Data is passed by path, so client and daemon must see the same directory there. */
bool client_check_sees_state_dir(const pb_Welcome *welcome, struct error *error);

/* While locked. Queues a warning for client_next_warning(). */
PRINTF_LIKE(2) void client_warn(struct client *client, const char *format, ...);
/* Not while locked. Valid until this thread calls this again. */
const char *client_next_warning(struct client *client);
