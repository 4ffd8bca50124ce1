/* What workers and readers have alike: a channel that threads take turns at, and warnings. */
#pragma once

#include "client/lib/base/api.h"
#include "client/lib/connection/channel.h"

enum {
    /* A program that never reads its warnings keeps the first few. */
    CLIENT_WARNINGS = 8
};

struct client {
    pid_t pid;
    pthread_mutex_t mutex;
    unsigned refs;
    struct channel *channel; /* NULL once closed */
    char *warnings[CLIENT_WARNINGS];
    size_t warning_count;
};

/* Allocates an object of that size, which starts with a client. Returns NULL without memory. */
void *client_new_entered(size_t size);
/* Fails in a forked child, once closed, and for a call from within another. */
bool client_enter(struct client *client, struct error *error);
/* Returns the status for `succeeded`, so that a public call can end with it. */
epochd_status client_exit(struct client *client, bool succeeded);
/* Not while entered. The last reference closes the channel, and frees the object. */
void client_unref(struct client *client);

bool client_check_sees_state_dir(const pb_Welcome *welcome, struct error *error);

PRINTF_LIKE(2) void client_warn(struct client *client, const char *format, ...);
/* Not while entered. Valid until this thread calls this again. */
const char *client_next_warning(struct client *client);
