/* One HTTP request and its reply, on a connection that is kept. Calls block, on any thread. */
#pragma once

#include <curl/curl.h>
#include <stdatomic.h>

#include "common/text.h"
#include "daemon/model/task.h"

enum {
    HTTP_OK = 200,
    HTTP_PARTIAL = 206,
    HTTP_NOT_FOUND = 404,
    HTTP_REQUEST_TIMEOUT = 408,
    HTTP_BAD_RANGE = 416,
    HTTP_TOO_MANY = 429,
    HTTP_SERVER_ERROR = 500,
    HTTP_NOT_IMPLEMENTED = 501,
};

/* A body that is too large to keep in memory. Either call returns false to end the request. */
struct http_stream {
    bool (*read)(struct http_stream *stream, uint64_t offset, void *buffer, size_t size);
    bool (*write)(struct http_stream *stream, uint64_t offset, const void *data, size_t size);
    bool has_failed; /* set by its owner, so that the request is not made again */
};

struct http_request {
    const char *method, *url;
    struct curl_slist *headers;
    const char *sigv4, *key_id, *secret; /* for libcurl to sign it; may be NULL */
    const void *body;                    /* NULL if it is read from the stream */
    uint64_t body_bytes;
    struct http_stream *stream; /* may be NULL; is given only the body of a success */
    size_t most_reply_bytes;    /* 0 for what a listing takes */
    bool is_local;              /* no proxy, and a short time-out */
    struct task *task;          /* whose progress is counted, and which may be cancelled */
};

struct http_reply {
    long status; /* 0 if the reply is not complete */
    char *body;  /* followed by a NUL */
    size_t size;
    uint64_t streamed_bytes;
    bool is_too_large, is_untrusted;
    char problem[CURL_ERROR_SIZE]; /* without a status */
    char etag[256], range[80], region[64];
    int64_t date_s; /* the server's Unix time, or 0 */
};

/* `ca_file` may be NULL, for the system's authorities. */
struct http *http_new(const char *ca_file);
void http_free(struct http *http);

/* Clear the reply afterwards. */
void http_perform(struct http *http, const struct http_request *request, struct http_reply *reply);
void http_reply_clear(struct http_reply *reply);

PRINTF_LIKE(2) void http_add_header(struct curl_slist **headers, const char *format, ...);
void http_free_headers(struct curl_slist **headers);
/* Percent-encodes all but unreserved characters. The caller frees it. */
char *http_escape(const char *text);
