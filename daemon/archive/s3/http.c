#include "daemon/archive/s3/http.h"

#include <pthread.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "common/scope.h"
#include "common/text.h"
#include "daemon/base/memory.h"
#include "daemon/io/authorities.h"
#include "daemon/model/task.h"

enum {
    CONNECT_TIMEOUT_MS = 10 * 1000,
    LOCAL_TIMEOUT_MS = 2000,
    /* A body waits this long for a refusal, which is lost if the store closes in mid-body. */
    CONTINUE_TIMEOUT_MS = 200,
    /* A connection on which nothing moves for this long is given up. */
    SILENCE_LIMIT_S = 30,
    BUFFER_BYTES = 256 * 1024,
    /* A page has 1,000 keys of up to 1,024 bytes, which encoding may triple. */
    LISTING_BYTES = 4 * 1024 * 1024,
};

struct http {
    char *ca_file;
    pthread_mutex_t mutex;
    CURL **idle; /* each keeps its connection */
    size_t idle_count;
};

struct exchange {
    const struct http_request *request;
    struct http_reply *reply;
    CURL *curl;
    FILE *sink;
    uint64_t sent_bytes, kept_bytes;
};

struct http *http_new(const char *ca_file)
{
    curl_global_init(CURL_GLOBAL_DEFAULT);
    struct http *http = memory_new(struct http);
    *http = (struct http){ca_file ? memory_copy_text(ca_file) : NULL, PTHREAD_MUTEX_INITIALIZER};
    return http;
}

void http_free(struct http *http)
{
    for (size_t i = 0; i < http->idle_count; i++)
        curl_easy_cleanup(http->idle[i]);
    free(http->idle);
    free(http->ca_file);
    free(http);
    curl_global_cleanup();
}

static CURL *take_handle(struct http *http)
{
    pthread_mutex_lock(&http->mutex);
    CURL *curl = http->idle_count ? http->idle[--http->idle_count] : curl_easy_init();
    pthread_mutex_unlock(&http->mutex);
    return memory_require(curl);
}

static void return_handle(struct http *http, CURL *curl)
{
    curl_easy_reset(curl);
    pthread_mutex_lock(&http->mutex);
    array_append(http->idle, http->idle_count, curl);
    pthread_mutex_unlock(&http->mutex);
}

static size_t send_body(char *buffer, size_t unit, size_t count, void *context)
{
    struct exchange *exchange = context;
    const struct http_request *request = exchange->request;
    uint64_t left = request->body_bytes - exchange->sent_bytes;
    size_t size = left < unit * count ? (size_t)left : unit * count;
    if (size && request->body)
        memcpy(buffer, (const char *)request->body + exchange->sent_bytes, size);
    else if (size && !request->stream->read(request->stream, exchange->sent_bytes, buffer, size))
        return CURL_READFUNC_ABORT;
    exchange->sent_bytes += size;
    request->task->progress++;
    return size;
}

/* libcurl starts again if a kept connection turns out to be closed. */
static int rewind_body(void *context, curl_off_t offset, int origin)
{
    (void)origin;
    ((struct exchange *)context)->sent_bytes = (uint64_t)offset;
    return CURL_SEEKFUNC_OK;
}

static size_t receive_body(char *data, size_t unit, size_t count, void *context)
{
    struct exchange *exchange = context;
    const struct http_request *request = exchange->request;
    struct http_reply *reply = exchange->reply;
    size_t size = unit * count;
    long status = 0;
    curl_easy_getinfo(exchange->curl, CURLINFO_RESPONSE_CODE, &status);
    bool is_success = status == HTTP_OK || status == HTTP_PARTIAL;
    if (is_success && request->stream && request->stream->write) {
        request->task->progress++;
        reply->streamed_bytes += size;
        return request->stream->write(request->stream, reply->streamed_bytes - size, data, size)
                   ? size
                   : 0;
    }
    exchange->kept_bytes += size;
    reply->is_too_large =
        exchange->kept_bytes >
        (is_success && request->most_reply_bytes ? request->most_reply_bytes : LISTING_BYTES);
    return reply->is_too_large ? 0 : fwrite(data, 1, size, exchange->sink);
}

static void copy_header(const char *line, const char *name, char *value, size_t size)
{
    const char *rest = text_after(name, line);
    if (rest)
        text_copy(value, size, rest + strspn(rest, " \t"));
}

static size_t receive_header(char *data, size_t unit, size_t count, void *context)
{
    struct http_reply *reply = context;
    scoped_memory char *line = memory_format("%.*s", (int)(unit * count), data);
    line[strcspn(line, "\r\n")] = '\0';
    copy_header(line, "etag:", reply->etag, sizeof reply->etag);
    copy_header(line, "content-range:", reply->range, sizeof reply->range);
    copy_header(line, "x-amz-bucket-region:", reply->region, sizeof reply->region);
    const char *date = text_after("date:", line);
    time_t date_s = date ? curl_getdate(date, NULL) : -1;
    if (date_s > 0)
        reply->date_s = date_s;
    return unit * count;
}

static int check_cancelled(void *task, curl_off_t to_receive, curl_off_t received,
                           curl_off_t to_send, curl_off_t sent)
{
    (void)to_receive;
    (void)received;
    (void)to_send;
    (void)sent;
    return ((struct task *)task)->cancelled;
}

static void set_connection_options(const struct http *http, CURL *curl, bool is_local)
{
    curl_easy_setopt(curl, CURLOPT_NOSIGNAL, 1L);
    /* Requests that run side by side are to have a connection each. */
    curl_easy_setopt(curl, CURLOPT_HTTP_VERSION, (long)CURL_HTTP_VERSION_1_1);
    curl_easy_setopt(curl, CURLOPT_EXPECT_100_TIMEOUT_MS, (long)CONTINUE_TIMEOUT_MS);
    curl_easy_setopt(curl, CURLOPT_USERAGENT, "epochd/" PACKAGE_VERSION);
    curl_easy_setopt(curl, CURLOPT_CONNECTTIMEOUT_MS, (long)CONNECT_TIMEOUT_MS);
    curl_easy_setopt(curl, CURLOPT_LOW_SPEED_LIMIT, 1L);
    curl_easy_setopt(curl, CURLOPT_LOW_SPEED_TIME, (long)SILENCE_LIMIT_S);
    curl_easy_setopt(curl, CURLOPT_BUFFERSIZE, (long)BUFFER_BYTES);
    curl_easy_setopt(curl, CURLOPT_UPLOAD_BUFFERSIZE, (long)BUFFER_BYTES);
    if (is_local) {
        curl_easy_setopt(curl, CURLOPT_PROXY, "");
        curl_easy_setopt(curl, CURLOPT_TIMEOUT_MS, (long)LOCAL_TIMEOUT_MS);
    }
    authorities_trust(curl, http->ca_file);
}

static void set_request_options(struct exchange *exchange)
{
    const struct http_request *request = exchange->request;
    CURL *curl = exchange->curl;
    curl_easy_setopt(curl, CURLOPT_URL, request->url);
    curl_easy_setopt(curl, CURLOPT_CUSTOMREQUEST, request->method);
    curl_easy_setopt(curl, CURLOPT_HTTPHEADER, request->headers);
    if (request->sigv4) {
        curl_easy_setopt(curl, CURLOPT_AWS_SIGV4, request->sigv4);
        curl_easy_setopt(curl, CURLOPT_USERNAME, request->key_id);
        curl_easy_setopt(curl, CURLOPT_PASSWORD, request->secret);
    }
    if (strcmp(request->method, "PUT") == 0 || strcmp(request->method, "POST") == 0) {
        curl_easy_setopt(curl, CURLOPT_UPLOAD, 1L);
        curl_easy_setopt(curl, CURLOPT_INFILESIZE_LARGE, (curl_off_t)request->body_bytes);
        curl_easy_setopt(curl, CURLOPT_READFUNCTION, send_body);
        curl_easy_setopt(curl, CURLOPT_READDATA, exchange);
        curl_easy_setopt(curl, CURLOPT_SEEKFUNCTION, rewind_body);
        curl_easy_setopt(curl, CURLOPT_SEEKDATA, exchange);
    }
    curl_easy_setopt(curl, CURLOPT_WRITEFUNCTION, receive_body);
    curl_easy_setopt(curl, CURLOPT_WRITEDATA, exchange);
    curl_easy_setopt(curl, CURLOPT_HEADERFUNCTION, receive_header);
    curl_easy_setopt(curl, CURLOPT_HEADERDATA, exchange->reply);
    curl_easy_setopt(curl, CURLOPT_NOPROGRESS, 0L);
    curl_easy_setopt(curl, CURLOPT_XFERINFOFUNCTION, check_cancelled);
    curl_easy_setopt(curl, CURLOPT_XFERINFODATA, request->task);
    curl_easy_setopt(curl, CURLOPT_ERRORBUFFER, exchange->reply->problem);
}

void http_perform(struct http *http, const struct http_request *request, struct http_reply *reply)
{
    *reply = (struct http_reply){0};
    struct exchange exchange = {request, reply, take_handle(http),
                                memory_require(open_memstream(&reply->body, &reply->size))};
    set_connection_options(http, exchange.curl, request->is_local);
    set_request_options(&exchange);
    CURLcode result = curl_easy_perform(exchange.curl);
    if (result == CURLE_OK)
        curl_easy_getinfo(exchange.curl, CURLINFO_RESPONSE_CODE, &reply->status);
    else if (!*reply->problem)
        text_copy(reply->problem, sizeof reply->problem, curl_easy_strerror(result));
    reply->is_untrusted =
        result == CURLE_PEER_FAILED_VERIFICATION || result == CURLE_SSL_CACERT_BADFILE;
    return_handle(http, exchange.curl);
    if (fclose(exchange.sink) != 0)
        abort(); /* out of memory */
}

void http_reply_clear(struct http_reply *reply)
{
    free(reply->body);
    reply->body = NULL;
}

void http_add_header(struct curl_slist **headers, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    scoped_memory char *line = NULL;
    if (vasprintf(&line, format, arguments) < 0)
        abort(); /* out of memory */
    va_end(arguments);
    *headers = memory_require(curl_slist_append(*headers, line));
}

void http_free_headers(struct curl_slist **headers)
{
    curl_slist_free_all(*headers);
}

char *http_escape(const char *text)
{
    char *escaped = memory_require(curl_easy_escape(NULL, text, 0));
    char *copy = memory_copy_text(escaped);
    curl_free(escaped);
    return copy;
}
