/* The keys to the store, which are fetched again before they expire, and when they are refused. */
#pragma once

#include "common/error.h"
#include "daemon/model/task.h"

struct http;

struct keys {
    char *id, *secret;
    char *session_token; /* or NULL */
};

void keys_clear(struct keys *keys);

/* It borrows `http`. */
struct credentials *credentials_new(struct http *http, bool may_ask_instance);
void credentials_free(struct credentials *credentials);

/* Gives a copy. May block. With `refused`, those keys are fetched again if they are still current.
 */
bool credentials_get(struct credentials *credentials, struct task *task, const struct keys *refused,
                     struct keys *keys, struct error *error);
