/* Signed requests to one bucket, which are made again after a passing failure. Calls block. */
#pragma once

#include <pthread.h>
#include <semaphore.h>

#include "common/error.h"
#include "common/scope.h"
#include "daemon/archive/s3/endpoint.h"
#include "daemon/archive/s3/http.h"
#include "daemon/archive/s3/location.h"
#include "daemon/archive/s3/xml.h"
#include "daemon/model/archive_options.h"
#include "daemon/model/task.h"

struct s3_client {
    const char *address; /* for errors */
    struct s3_location location;
    struct s3_endpoint endpoint;
    struct http *http;
    struct credentials *credentials;
    sem_t streams; /* bounds the transfers of all tasks together, and so their memory */

    pthread_mutex_t mutex; /* guards what the store has told us */
    char region[64];
    int64_t clock_offset_s;
};

struct s3_request {
    const char *method;
    const char *path;   /* from the prefix, or NULL for the bucket itself */
    const char *query;  /* sorted and encoded, or NULL */
    const char *header; /* one more, or NULL */
    const void *body;
    uint64_t body_bytes;
    struct http_stream *stream;
    size_t most_reply_bytes;
    const char *root; /* the element that the reply must have, or NULL if it is no XML */
};

struct s3_reply {
    struct http_reply http;
    struct xml xml;
    bool is_missing; /* it has failed since there is no such object or upload */
};

/* Reads the environment and the profile, and sends nothing. The address must outlive it. */
struct s3_client *s3_client_new(const char *address, const struct archive_options *options,
                                struct error *error);
void s3_client_free(struct s3_client *client);

/* Fails with Denied or Invalid for what no later try would change. Clear the reply in any case. */
bool s3_perform(struct s3_client *client, struct task *task, const struct s3_request *request,
                struct s3_reply *reply, struct error *error);
void s3_reply_clear(struct s3_reply *reply);

#define scoped_reply SCOPED(s3_reply_clear) struct s3_reply
