#include "daemon/catalog/gateway.h"

#include <curl/curl.h>
#include <poll.h>
#include <pthread.h>
#include <stdatomic.h>
#include <string.h>
#include <sys/eventfd.h>

#include "common/clock.h"
#include "common/scope.h"
#include "common/text.h"
#include "daemon/io/authorities.h"

enum {
    RETRY_PAUSE_MS = 100,
    /* In failure time-outs: long enough for an election. */
    RETRY_TIMEOUTS = 2,

    HTTP_OK = 200,
    HTTP_NOT_FOUND = 404,
    GRPC_INVALID_ARGUMENT = 3,
    GRPC_PERMISSION_DENIED = 7,
    GRPC_OUT_OF_RANGE = 11,
    GRPC_UNAUTHENTICATED = 16,
};

struct gateway {
    const struct config *config;
    struct names endpoints;
    struct curl_slist *headers;
    atomic_size_t current;
    int interrupted; /* an eventfd, which stays readable */

    pthread_mutex_t mutex;
    CURLM **idle; /* each keeps its connections open */
    size_t idle_count;
};

/* One request to one member. */
struct exchange {
    const char *endpoint, *method, *request;
    int64_t timeout_ms;
    bool is_watch;
    char *answer;
    size_t size;
    FILE *sink;
    size_t lines;
    bool sent;
    long status; /* HTTP's, or 0 */
    char problem[CURL_ERROR_SIZE];
};

struct gateway *gateway_new(const struct config *config, struct names endpoints)
{
    struct gateway *gateway = memory_new(struct gateway);
    gateway->config = config;
    gateway->endpoints = endpoints;
    gateway->interrupted = eventfd(0, EFD_CLOEXEC);
    pthread_mutex_init(&gateway->mutex, NULL);
    if (gateway->interrupted < 0 || curl_global_init(CURL_GLOBAL_DEFAULT) != CURLE_OK)
        abort();
    /* With the last, a member that is cut off from the leader says so at once. */
    const char *headers[] = {"Content-Type: application/json",
                             "Expect:", "Grpc-Metadata-hasleader: true"};
    for (size_t i = 0; i < COUNT_OF(headers); i++)
        gateway->headers = memory_require(curl_slist_append(gateway->headers, headers[i]));
    return gateway;
}

void gateway_free(struct gateway *gateway)
{
    for (size_t i = 0; i < gateway->idle_count; i++)
        curl_multi_cleanup(gateway->idle[i]);
    free(gateway->idle);
    curl_slist_free_all(gateway->headers);
    names_clear(&gateway->endpoints);
    close(gateway->interrupted);
    free(gateway);
    curl_global_cleanup();
}

void gateway_interrupt(struct gateway *gateway)
{
    eventfd_write(gateway->interrupted, 1);
}

static bool is_interrupted_within(const struct gateway *gateway, int wait_ms)
{
    return poll(&(struct pollfd){.fd = gateway->interrupted, .events = POLLIN}, 1, wait_ms) > 0;
}

static CURLM *borrow(struct gateway *gateway)
{
    pthread_mutex_lock(&gateway->mutex);
    CURLM *multi = gateway->idle_count ? gateway->idle[--gateway->idle_count] : curl_multi_init();
    pthread_mutex_unlock(&gateway->mutex);
    return memory_require(multi);
}

static void give_back(struct gateway *gateway, CURLM *multi)
{
    pthread_mutex_lock(&gateway->mutex);
    array_append(gateway->idle, gateway->idle_count, multi);
    pthread_mutex_unlock(&gateway->mutex);
}

static size_t collect(char *data, size_t size, size_t count, void *context)
{
    struct exchange *exchange = context;
    for (size_t i = 0; exchange->is_watch && i < count; i++)
        exchange->lines += data[i] == '\n';
    return fwrite(data, size, count, exchange->sink);
}

static void set_path(CURL *curl, CURLoption option, const char *path)
{
    if (*path)
        curl_easy_setopt(curl, option, path);
}

static CURL *prepare(const struct gateway *gateway, struct exchange *exchange)
{
    const struct config *config = gateway->config;
    scoped_memory char *url =
        memory_format("%s://%s/v3/%s", *config->etcd_ca || *config->etcd_cert ? "https" : "http",
                      exchange->endpoint, exchange->method);
    CURL *curl = memory_require(curl_easy_init());
    curl_easy_setopt(curl, CURLOPT_URL, url);
    curl_easy_setopt(curl, CURLOPT_PROXY, "");
    curl_easy_setopt(curl, CURLOPT_NOSIGNAL, 1L);
    curl_easy_setopt(curl, CURLOPT_HTTP_VERSION, (long)CURL_HTTP_VERSION_1_1);
    curl_easy_setopt(curl, CURLOPT_HTTPHEADER, gateway->headers);
    curl_easy_setopt(curl, CURLOPT_POSTFIELDS, exchange->request);
    curl_easy_setopt(curl, CURLOPT_TIMEOUT_MS, (long)exchange->timeout_ms);
    curl_easy_setopt(curl, CURLOPT_WRITEFUNCTION, collect);
    curl_easy_setopt(curl, CURLOPT_WRITEDATA, exchange);
    curl_easy_setopt(curl, CURLOPT_ERRORBUFFER, exchange->problem);
    authorities_trust(curl, config->etcd_ca);
    set_path(curl, CURLOPT_SSLCERT, config->etcd_cert);
    set_path(curl, CURLOPT_SSLKEY, config->etcd_key);
    /*
     * If a kept connection ends before the answer, libcurl sends the request again and does not
     * say so. A change that was made would then seem to have been refused.
     */
    long is_change = strcmp(exchange->method, GATEWAY_CHANGE) == 0;
    curl_easy_setopt(curl, CURLOPT_FRESH_CONNECT, is_change);
    curl_easy_setopt(curl, CURLOPT_FORBID_REUSE, is_change);
    return curl;
}

/* A watch first says that it was created, and then that something has happened. */
static void drive(const struct gateway *gateway, CURLM *multi, const struct exchange *exchange)
{
    struct curl_waitfd interruption = {.fd = gateway->interrupted, .events = CURL_WAIT_POLLIN};
    for (int running; curl_multi_perform(multi, &running) == CURLM_OK && running;) {
        if (exchange->is_watch && (exchange->lines >= 2 || interruption.revents))
            return;
        curl_multi_poll(multi, &interruption, exchange->is_watch, (int)exchange->timeout_ms, NULL);
    }
}

/* Returns the answer if it is JSON. */
static json_t *post(struct gateway *gateway, struct exchange *exchange)
{
    exchange->sink = memory_require(open_memstream(&exchange->answer, &exchange->size));
    CURLM *multi = borrow(gateway);
    CURL *curl = prepare(gateway, exchange);
    curl_multi_add_handle(multi, curl);
    drive(gateway, multi, exchange);
    long request_bytes = 0;
    curl_easy_getinfo(curl, CURLINFO_REQUEST_SIZE, &request_bytes);
    exchange->sent = request_bytes > 0;
    curl_easy_getinfo(curl, CURLINFO_RESPONSE_CODE, &exchange->status);
    curl_multi_remove_handle(multi, curl);
    curl_easy_cleanup(curl);
    give_back(gateway, multi);

    fclose(exchange->sink);
    scoped_memory char *answer = exchange->answer;
    size_t skipped = exchange->is_watch ? strcspn(answer, "\n") : 0;
    json_t *body = json_loadb(answer + skipped, exchange->size - skipped,
                              exchange->is_watch ? JSON_DISABLE_EOF_CHECK : 0, NULL);
    if (!body && !exchange->problem[0])
        text_format(exchange->problem, sizeof exchange->problem, "its answer is not etcd's: %.*s",
                    (int)strcspn(answer, "\r\n"), answer);
    return body;
}

/* Returns whether another member might do better. */
static bool is_worth_retrying(const struct exchange *exchange, const json_t *body,
                              bool has_client_certificate, struct gateway_reply *reply,
                              struct error *error)
{
    const char *message = json_string_value(json_object_get(body, "message"));
    json_int_t code = json_integer_value(json_object_get(body, "code"));
    error_set(error, ERROR_UNAVAILABLE, "the catalog, etcd at %s: %s", exchange->endpoint,
              message ? message : exchange->problem);
    if (exchange->status == HTTP_NOT_FOUND)
        error_set(error, ERROR_UNAVAILABLE, "%s; turn on etcd's enable-grpc-gateway", error->text);
    /* The gateway passes each request on to its own member, as a client with the member's
     * certificate. */
    if (message && has_client_certificate && strstr(message, "connection"))
        error_set(error, ERROR_UNAVAILABLE,
                  "%s; with --client-cert-auth, etcd's own certificate must allow clientAuth too, "
                  "which its gateway needs",
                  error->text);
    reply->compacted = code == GRPC_OUT_OF_RANGE;
    bool too_large = message && (strstr(message, "too large") || strstr(message, "larger than"));
    if (too_large)
        error_set(error, ERROR_UNAVAILABLE, "%s; raise etcd's --max-request-bytes", error->text);
    if (too_large || code == GRPC_INVALID_ARGUMENT || code == GRPC_OUT_OF_RANGE ||
        code == GRPC_PERMISSION_DENIED || code == GRPC_UNAUTHENTICATED)
        return false;

    /* etcd may carry out the very change that fills it, and refuse it all the same. */
    reply->unanswered |= exchange->sent;
    if (!message || !strstr(message, "space exceeded"))
        return true;
    error_set(error, ERROR_NO_SPACE,
              "%s; compact and defragment it, disarm its alarm, and give it "
              "--auto-compaction-retention",
              error->text);
    return false;
}

static char *print(json_t *request)
{
    char *text = memory_require(json_dumps(memory_require(request), JSON_COMPACT));
    json_decref(request);
    return text;
}

struct gateway_reply gateway_call(struct gateway *gateway, const char *method, json_t *request,
                                  struct error *error)
{
    scoped_memory char *text = print(request);
    size_t count = gateway->endpoints.count;
    int64_t timeout_ms = (int64_t)gateway->config->failure_timeout_ms;
    int64_t deadline_ms = clock_steady_ms() + RETRY_TIMEOUTS * timeout_ms;
    struct gateway_reply reply = {0};
    for (size_t tries = 1, member = gateway->current;; tries++, member = (member + 1) % count) {
        struct exchange exchange = {gateway->endpoints.items[member], method, text, timeout_ms};
        json_auto_t *body = post(gateway, &exchange);
        if (json_object_get(body, "header")) {
            gateway->current = member;
            reply.body = json_incref(body);
            error->code = ERROR_NONE;
            return reply;
        }
        if (!is_worth_retrying(&exchange, body, *gateway->config->etcd_cert, &reply, error))
            return reply;
        bool tried_all = tries % count == 0;
        if (is_interrupted_within(gateway, tried_all ? RETRY_PAUSE_MS : 0) ||
            (tries >= count && clock_steady_ms() >= deadline_ms))
            return reply;
    }
}

json_t *gateway_await(struct gateway *gateway, json_t *request, int64_t wait_ms)
{
    scoped_memory char *text = print(request);
    /* Within a subscript, gcc 12 would read it without an atomic load. */
    size_t member = gateway->current;
    struct exchange exchange = {gateway->endpoints.items[member], "watch", text, wait_ms,
                                .is_watch = true};
    json_t *answer = post(gateway, &exchange);
    /* One that could not be started must not be tried again without a pause. */
    if (exchange.status != HTTP_OK || exchange.lines == 0)
        is_interrupted_within(gateway, RETRY_PAUSE_MS);
    return answer;
}
