/*
 * We accept, and libmicrohttpd does the rest on our loop, with sockets that never block. So an
 * answer from /health also shows that the loop turns.
 *
 * Strangers can call, and must cost the workers little. A connection carries one request and has a
 * fixed time to live, and a page is made a few times a second at most, whoever asks.
 */
#include "daemon/monitor/monitor.h"

#include <microhttpd.h>
#include <string.h>

#include "common/scope.h"
#include "daemon/base/list.h"
#include "daemon/io/loop.h"
#include "daemon/net/listener.h"

enum {
    /* A pair of scrapers and a few probes need one each. More are closed at once. */
    MOST_CONNECTIONS = 64,
    MOST_CONNECTIONS_PER_ADDRESS = 8,
    /* For a request's line and headers. A browser's take a tenth of it. */
    CONNECTION_BYTES = 16 * 1024,
    /* Prometheus's default time-out. libmicrohttpd's own would start anew with each byte. */
    CONNECTION_LIFE_MS = 10 * 1000,
    PAGE_LIFE_MS = 200,
};

#define PLAIN_TEXT "text/plain; charset=utf-8"
#define PROMETHEUS_TEXT "text/plain; version=0.0.4; charset=utf-8"

enum route {
    ROUTE_METRICS,
    ROUTE_HEALTH,
    ROUTE_NOT_FOUND,
    ROUTE_BAD_METHOD,
    ROUTE_COUNT,
};

struct page {
    struct MHD_Response *response; /* or NULL; connections share it, and keep it alive */
    unsigned status;
    uint64_t stale_at_ms;
};

struct request {
    struct list link;
    int fd;
    uint64_t deadline_ms;
};

struct monitor {
    uv_poll_t poll;
    uv_timer_t timer;
    int open_handles;
    struct listener *listener;
    struct MHD_Daemon *http;
    const struct observed *observed;
    struct page pages[ROUTE_COUNT];
    struct list requests; /* oldest first */
};

static uint64_t now_ms(const struct monitor *monitor)
{
    return uv_now(monitor->timer.loop);
}

/* Returns the status. */
static unsigned print_page(const struct observed *observed, enum route route, FILE *out)
{
    switch (route) {
    case ROUTE_METRICS:
        metrics_print(observed, out);
        return MHD_HTTP_OK;
    case ROUTE_HEALTH:
        return metrics_print_health(observed, out) ? MHD_HTTP_OK : MHD_HTTP_SERVICE_UNAVAILABLE;
    case ROUTE_NOT_FOUND:
        fputs("epochd serves /metrics and /health\n", out);
        return MHD_HTTP_NOT_FOUND;
    default:
        fputs("epochd takes only GET and HEAD\n", out);
        return MHD_HTTP_METHOD_NOT_ALLOWED;
    }
}

static void drop_page(struct page *page)
{
    if (page->response)
        MHD_destroy_response(page->response);
    page->response = NULL;
}

static void make_page(struct monitor *monitor, enum route route)
{
    struct page *page = &monitor->pages[route];
    char *text = NULL;
    size_t size = 0;
    FILE *out = memory_require(open_memstream(&text, &size));
    drop_page(page);
    page->status = print_page(monitor->observed, route, out);
    if (fclose(out) != 0)
        abort();

    page->stale_at_ms = now_ms(monitor) + PAGE_LIFE_MS;
    page->response =
        memory_require(MHD_create_response_from_buffer(size, text, MHD_RESPMEM_MUST_FREE));
    MHD_add_response_header(page->response, MHD_HTTP_HEADER_CONTENT_TYPE,
                            route == ROUTE_METRICS ? PROMETHEUS_TEXT : PLAIN_TEXT);
    MHD_add_response_header(page->response, MHD_HTTP_HEADER_ALLOW, "GET, HEAD");
    MHD_add_response_header(page->response, MHD_HTTP_HEADER_CONNECTION, "close");
}

static enum route route_of(const char *method, const char *url)
{
    if (strcmp(method, MHD_HTTP_METHOD_GET) != 0 && strcmp(method, MHD_HTTP_METHOD_HEAD) != 0)
        return ROUTE_BAD_METHOD;
    if (strcmp(url, "/metrics") == 0)
        return ROUTE_METRICS;
    return strcmp(url, "/health") == 0 ? ROUTE_HEALTH : ROUTE_NOT_FOUND;
}

/* Answers as soon as the headers are in, so that no body is ever read. */
static enum MHD_Result answer(void *context, struct MHD_Connection *connection, const char *url,
                              const char *method, const char *version, const char *body,
                              size_t *body_size, void **state)
{
    (void)version;
    (void)body;
    (void)body_size;
    (void)state;
    struct monitor *monitor = context;
    enum route route = route_of(method, url);
    const struct page *page = &monitor->pages[route];
    if (now_ms(monitor) >= page->stale_at_ms)
        make_page(monitor, route);
    return MHD_queue_response(connection, page->status, page->response);
}

static void note_request(void *context, struct MHD_Connection *connection, void **slot,
                         enum MHD_ConnectionNotificationCode code)
{
    struct monitor *monitor = context;
    struct request *request = *slot;
    if (code == MHD_CONNECTION_NOTIFY_CLOSED) {
        list_remove(&request->link);
        free(request);
        return;
    }
    *slot = request = memory_new(struct request);
    request->fd =
        MHD_get_connection_info(connection, MHD_CONNECTION_INFO_CONNECTION_FD)->connect_fd;
    request->deadline_ms = now_ms(monitor) + CONNECTION_LIFE_MS;
    list_append(&monitor->requests, &request->link);
}

static void on_timer(uv_timer_t *timer);

static void run(struct monitor *monitor)
{
    /* libmicrohttpd then sees the end of the connection, and closes it. */
    list_each (struct request, request, &monitor->requests, link) {
        if (request->deadline_ms > now_ms(monitor))
            break;
        shutdown(request->fd, SHUT_RDWR);
        list_remove(&request->link);
    }
    MHD_run(monitor->http);

    /* It has no time-outs, so it asks for a turn only when it has more to do at once. */
    MHD_UNSIGNED_LONG_LONG wait_ms;
    const struct request *oldest = list_first(&monitor->requests, struct request, link);
    if (MHD_get_timeout(monitor->http, &wait_ms) == MHD_YES)
        /* Not 0, with which libuv would run the timer again without polling in between. */
        uv_timer_start(&monitor->timer, on_timer, wait_ms + 1, 0);
    else if (oldest)
        uv_timer_start(&monitor->timer, on_timer, oldest->deadline_ms - now_ms(monitor), 0);
}

static void on_timer(uv_timer_t *timer)
{
    run(timer->data);
}

static void on_ready(uv_poll_t *poll, int status, int events)
{
    (void)status;
    (void)events;
    run(poll->data);
}

/* Past a limit, libmicrohttpd closes the socket. */
static void accepted(void *context, int fd)
{
    struct monitor *monitor = context;
    struct sockaddr_storage caller;
    socklen_t size = sizeof caller;
    if (getpeername(fd, (struct sockaddr *)&caller, &size) < 0) {
        close(fd);
        return;
    }
    MHD_add_connection(monitor->http, fd, (struct sockaddr *)&caller, size);
    run(monitor);
}

struct monitor *monitor_open(uv_loop_t *loop, const char *address, const struct observed *observed,
                             struct error *error)
{
    struct listener *listener = listener_open_tcp(loop, address, "--metrics", error);
    if (!listener)
        return NULL;
    struct monitor *monitor = memory_new(struct monitor);
    *monitor = (struct monitor){.open_handles = 2, .listener = listener, .observed = observed};
    list_init(&monitor->requests);
    /* clang-format off */
    monitor->http = MHD_start_daemon(
        MHD_USE_EPOLL | MHD_USE_NO_LISTEN_SOCKET, 0, NULL, NULL, answer, monitor,
        MHD_OPTION_CONNECTION_LIMIT, (unsigned)MOST_CONNECTIONS,
        MHD_OPTION_PER_IP_CONNECTION_LIMIT, (unsigned)MOST_CONNECTIONS_PER_ADDRESS,
        MHD_OPTION_CONNECTION_MEMORY_LIMIT, (size_t)CONNECTION_BYTES,
        MHD_OPTION_NOTIFY_CONNECTION, note_request, monitor,
        MHD_OPTION_END);
    /* clang-format on */
    if (!monitor->http) {
        error_set_system(error, errno, "cannot start the HTTP server of --metrics");
        listener_close(listener);
        free(monitor);
        return NULL;
    }
    int fd = MHD_get_daemon_info(monitor->http, MHD_DAEMON_INFO_EPOLL_FD)->epoll_fd;
    loop_poll_init(loop, &monitor->poll, fd, monitor);
    loop_timer_init(loop, &monitor->timer, monitor);
    uv_poll_start(&monitor->poll, UV_READABLE, on_ready);
    listener_start(listener, accepted, monitor);
    return monitor;
}

static void handle_closed(uv_handle_t *handle)
{
    struct monitor *monitor = handle->data;
    if (--monitor->open_handles == 0)
        free(monitor);
}

void monitor_close(struct monitor *monitor)
{
    if (!monitor)
        return;
    listener_close(monitor->listener);
    uv_close((uv_handle_t *)&monitor->poll, handle_closed);
    uv_close((uv_handle_t *)&monitor->timer, handle_closed);
    MHD_stop_daemon(monitor->http);
    for (size_t i = 0; i < ROUTE_COUNT; i++)
        drop_page(&monitor->pages[i]);
}
