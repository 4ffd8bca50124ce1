/* etcd's JSON gateway, on whichever member answers. Calls block, and may come from any thread. */
#pragma once

#include <jansson.h>

#include "daemon/base/memory.h"
#include "daemon/config/config.h"

#define GATEWAY_READ "kv/range"
#define GATEWAY_CHANGE "kv/txn"

struct gateway;

/* Takes over the endpoints. */
struct gateway *gateway_new(const struct config *config, struct names endpoints);
void gateway_free(struct gateway *gateway);
/* Ends all waits and retries, now and from now on. */
void gateway_interrupt(struct gateway *gateway);

struct gateway_reply {
    json_t *body;    /* NULL on failure */
    bool unanswered; /* some try may have been carried out without our hearing of it */
    bool compacted;  /* the revision that was asked for is not there */
};

/* Takes over the request. */
struct gateway_reply gateway_call(struct gateway *gateway, const char *method, json_t *request,
                                  struct error *error);
/* Starts a watch, and returns the first thing that it reports, or NULL after `wait_ms`. */
json_t *gateway_await(struct gateway *gateway, json_t *request, int64_t wait_ms);
