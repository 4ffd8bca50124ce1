/*
 * Each request goes the same way:
 *
 *   1. Its Host, token and method are checked (access.c). Nothing is served without the token.
 *   2. It gets one of the page's files (page_files.c), or a JSON document (source.c).
 *   3. The connection is closed.
 *
 * A connection has a thread, so the page loads even while the daemon does not answer. A failure is
 * a sentence in plain text, which the page shows above what it last knew.
 *
 * The token is in the query, and not in a cookie, which a browser would send to every port.
 */
#include "client/cli/web/server.h"

#include <microhttpd.h>
#include <netinet/in.h>
#include <string.h>

#include "client/cli/web/page_files.h"
#include "common/scope.h"

enum {
    /* A browser opens six at most. More are closed at once. */
    MOST_CONNECTIONS = 64,
    /* For a request's line and headers, among which are the cookies of all else on localhost. */
    CONNECTION_BYTES = 64 * 1024,
    IDLE_SECONDS = 10,
};

static const char *const headers[][2] = {
    /* With Trusted Types and no policy for them, a browser refuses to turn any text into markup. */
    {"Content-Security-Policy",
     "default-src 'none'; script-src 'self'; style-src 'self'; connect-src 'self'; img-src data:; "
     "base-uri 'none'; form-action 'none'; frame-ancestors 'none'; "
     "require-trusted-types-for 'script'; trusted-types 'none'"},
    {"Referrer-Policy", "no-referrer"},
    {"X-Content-Type-Options", "nosniff"},
    {"Cross-Origin-Resource-Policy", "same-origin"},
    {"Cross-Origin-Opener-Policy", "same-origin"},
    {"Cache-Control", "no-store"},
    {"Allow", "GET, HEAD"},
    {"Connection", "close"},
};

/* Takes the text, which is NULL if there was no memory for it. */
static enum MHD_Result respond(struct MHD_Connection *connection, unsigned status, const char *type,
                               char *text)
{
    struct MHD_Response *response =
        text ? MHD_create_response_from_buffer(strlen(text), text, MHD_RESPMEM_MUST_FREE) : NULL;
    if (!response) {
        free(text);
        return MHD_NO;
    }
    bool is_whole = MHD_add_response_header(response, "Content-Type", type) == MHD_YES;
    for (size_t i = 0; i < COUNT_OF(headers); i++)
        is_whole &= MHD_add_response_header(response, headers[i][0], headers[i][1]) == MHD_YES;
    enum MHD_Result result = is_whole ? MHD_queue_response(connection, status, response) : MHD_NO;
    MHD_destroy_response(response);
    return result;
}

static enum MHD_Result refuse(struct MHD_Connection *connection, unsigned status, const char *why)
{
    return respond(connection, status, "text/plain; charset=utf-8", strdup(why));
}

static enum MHD_Result respond_with_json(struct MHD_Connection *connection, char *text,
                                         const struct error *error)
{
    if (text)
        return respond(connection, MHD_HTTP_OK, "application/json", text);
    return refuse(connection,
                  error->code == ERROR_DENIED    ? MHD_HTTP_FORBIDDEN
                  : error->code == ERROR_INVALID ? MHD_HTTP_NOT_FOUND
                                                 : MHD_HTTP_SERVICE_UNAVAILABLE,
                  error->text);
}

/* Empty if it is not given. */
static const char *argument_of(struct MHD_Connection *connection, const char *name)
{
    const char *value = MHD_lookup_connection_value(connection, MHD_GET_ARGUMENT_KIND, name);
    return value ? value : "";
}

static enum MHD_Result route(struct server *server, struct MHD_Connection *connection,
                             const char *path)
{
    struct error error = {ERROR_UNAVAILABLE, "out of memory"};
    if (strcmp(path, "/overview.json") == 0) {
        char *text = source_overview(server->source, argument_of(connection, "filter"), &error);
        return respond_with_json(connection, text, &error);
    }
    if (strcmp(path, "/job.json") == 0) {
        uint64_t uid;
        if (!text_to_number(argument_of(connection, "uid"), UINT32_MAX, &uid))
            return refuse(connection, MHD_HTTP_BAD_REQUEST, "give the uid of the job's owner");
        char *text =
            source_job(server->source, (uint32_t)uid, argument_of(connection, "name"), &error);
        return respond_with_json(connection, text, &error);
    }
    const struct page_file *file = page_files_find(path);
    if (!file)
        return refuse(connection, MHD_HTTP_NOT_FOUND, "there is no such page");
    return respond(connection, MHD_HTTP_OK, file->type,
                   page_files_fill_in(file, server->token.text));
}

/* Answers as soon as the headers are in, so that no body is ever read. */
static enum MHD_Result answer(void *context, struct MHD_Connection *connection, const char *path,
                              const char *method, const char *version, const char *body,
                              size_t *body_size, void **state)
{
    (void)version;
    (void)body;
    (void)body_size;
    (void)state;
    struct server *server = context;
    if (!access_allows_host(MHD_lookup_connection_value(connection, MHD_HEADER_KIND, "Host")))
        return refuse(connection, MHD_HTTP_FORBIDDEN,
                      "this page is served only as 127.0.0.1, [::1] or localhost");
    if (!access_allows_token(&server->token, argument_of(connection, "token")))
        return refuse(connection, MHD_HTTP_FORBIDDEN,
                      "the token is missing or wrong; open the URL that `epochctl web` printed");
    if (strcmp(method, MHD_HTTP_METHOD_GET) != 0 && strcmp(method, MHD_HTTP_METHOD_HEAD) != 0)
        return refuse(connection, MHD_HTTP_METHOD_NOT_ALLOWED, "this page is read-only");
    return route(server, connection, path);
}

/* libmicrohttpd could do it, but would not say why it failed. Gives the socket, or -1. */
static int listen_on_loopback(uint16_t *port, struct error *error)
{
    struct sockaddr_in address = {
        .sin_family = AF_INET, .sin_port = htons(*port), .sin_addr = {htonl(INADDR_LOOPBACK)}};
    socklen_t size = sizeof address;
    scoped_fd fd = socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
    if (fd < 0 || setsockopt(fd, SOL_SOCKET, SO_REUSEADDR, &(int){1}, sizeof(int)) < 0 ||
        bind(fd, (struct sockaddr *)&address, size) < 0 || listen(fd, MOST_CONNECTIONS) < 0 ||
        getsockname(fd, (struct sockaddr *)&address, &size) < 0) {
        error_set_system(error, errno, "cannot listen on 127.0.0.1:%u", *port);
        error_set(error, error->code, "%s; choose another --port", error->text);
        return -1;
    }
    *port = ntohs(address.sin_port);
    return scope_take_fd(&fd);
}

bool server_start(struct server *server, struct source *source, uint16_t port, struct error *error)
{
    *server = (struct server){.source = source, .port = port};
    if (!access_make_token(&server->token, error))
        return false;
    int fd = listen_on_loopback(&server->port, error);
    if (fd < 0)
        return false;
    /* clang-format off */
    server->http = MHD_start_daemon(
        MHD_USE_POLL_INTERNAL_THREAD | MHD_USE_THREAD_PER_CONNECTION | MHD_USE_ITC,
        0, NULL, NULL, answer, server,
        MHD_OPTION_LISTEN_SOCKET, fd,
        MHD_OPTION_CONNECTION_LIMIT, (unsigned)MOST_CONNECTIONS,
        MHD_OPTION_CONNECTION_MEMORY_LIMIT, (size_t)CONNECTION_BYTES,
        MHD_OPTION_CONNECTION_TIMEOUT, (unsigned)IDLE_SECONDS,
        MHD_OPTION_END);
    /* clang-format on */
    return server->http || fail_errno(error, "cannot start the HTTP server");
}

void server_stop(struct server *server)
{
    source_interrupt(server->source);
    MHD_stop_daemon(server->http);
}
