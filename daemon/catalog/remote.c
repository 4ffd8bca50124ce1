/*
 * All queries share one connection. While there is none they wait, for as long as a restart may
 * take. When it is lost, reads are sent again, and a swap that was sent is in doubt.
 */
#include "daemon/catalog/remote.h"

#include "daemon/base/map.h"
#include "daemon/io/loop.h"
#include "daemon/model/message.h"

enum {
    RECONNECT_MS = 100
};

struct request {
    struct list link;
    struct remote *remote;
    uint64_t id;
    struct query *query;
    bool sent;
};

struct remote {
    struct catalog catalog;
    uv_timer_t timer;
    const char *address;
    struct connector *connector;
    int64_t timeout_ms;

    struct connection *connection;
    bool connecting, interrupted;
    uint64_t retry_until_ms;
    struct list requests;
    struct map by_id;
    uint64_t last_id;
};

static void send_query(struct remote *remote, struct request *request)
{
    const struct query *query = request->query;
    Pb__QueryEdit edits[QUERY_MAX_EDITS];
    Pb__QueryEdit *listed[QUERY_MAX_EDITS];
    for (size_t i = 0; i < query->edit_count; i++) {
        const struct edit *edit = &query->edits[i];
        edits[i] = (Pb__QueryEdit)MESSAGE(query_edit, .kind = edit->kind, .key = edit->key,
                                          .value = {edit->value.size, edit->value.data});
        listed[i] = &edits[i];
    }
    Pb__Query message = MESSAGE(
        query, .id = request->id, .kind = query->kind, .catalog = query->catalog, .key = query->key,
        .revision = query->revision, .wait_ms = query->wait_ms, .n_edits = query->edit_count,
        .edits = listed, .has_group_depth = true, .group_depth = query->group_depth);
    connection_send(remote->connection, message_pack(&message), -1);
    request->sent = true;
}

static void answer(struct request *request)
{
    struct query *query = request->query;
    list_remove(&request->link);
    map_remove_number(&request->remote->by_id, request->id);
    free(request);
    if (query->error.code)
        query_clear_rows(query);
    query->answered(query->context, query);
}

/* An answer may bring new queries, which are left alone. */
static void fail_where(struct remote *remote, bool (*applies)(const struct request *),
                       const char *why)
{
    struct list failing;
    list_init(&failing);
    list_each (struct request, request, &remote->requests, link) {
        if (!applies(request))
            continue;
        list_remove(&request->link);
        list_append(&failing, &request->link);
    }
    list_each (struct request, request, &failing, link) {
        error_set(&request->query->error, ERROR_UNAVAILABLE, "the catalog at %s: %s",
                  remote->address, why);
        request->query->in_doubt = request->sent && request->query->kind == QUERY_SWAP;
        answer(request);
    }
}

static bool is_sent(const struct request *request)
{
    return request->sent;
}

static bool is_waiting(const struct request *request)
{
    return !request->sent || request->query->kind == QUERY_WATCH;
}

static void take_reply(struct request *request, const Pb__QueryAnswer *reply)
{
    struct query *query = request->query;
    const Pb__QueryRow *row = reply->row;
    if (row) {
        struct blob value = {memory_copy(row->value.data, row->value.len), row->value.len};
        query_add_row(query, (struct row){memory_copy_text(row->key), value, row->revision});
    } else {
        query->revision = reply->revision;
        query->in_doubt = reply->in_doubt;
        message_to_error(reply->failure, &query->error);
        answer(request);
    }
}

static void on_frame(void *owner, const uint8_t *data, size_t size)
{
    const struct remote *remote = owner;
    Pb__QueryAnswer *reply = pb__query_answer__unpack(NULL, size, data);
    struct request *request = reply ? map_get_number(&remote->by_id, reply->id) : NULL;
    if (request)
        take_reply(request, reply);
    message_free(reply);
}

static void reconnect_or_fail(uv_timer_t *timer);

static void on_end(void *owner, int64_t silent_ms)
{
    struct remote *remote = owner;
    connection_close(remote->connection);
    remote->connection = NULL;
    remote->retry_until_ms =
        uv_now(remote->timer.loop) + (uint64_t)remote->timeout_ms - (uint64_t)silent_ms;
    list_each (struct request, request, &remote->requests, link) {
        query_clear_rows(request->query);
        request->sent &= request->query->kind == QUERY_SWAP;
    }
    uv_timer_start(&remote->timer, reconnect_or_fail, RECONNECT_MS, 0);
    fail_where(remote, is_sent, "the connection was lost");
}

static void connected(void *owner, int fd, struct tls *tls, const struct error *error)
{
    static const struct connection_kind kind = {.frame_bytes = LIMIT_PEER_FRAME_BYTES,
                                                .backlog_bytes = LIMIT_CATALOG_BACKLOG_BYTES,
                                                .on_frame = on_frame,
                                                .on_end = on_end};
    struct remote *remote = owner;
    remote->connecting = false;
    if (tls) {
        remote->connection = connection_new(remote->timer.loop, fd, tls, &kind, remote);
        connection_keep_alive(remote->connection, remote->timeout_ms);
        list_each (struct request, request, &remote->requests, link) {
            request->query->has_reconnected = true;
            send_query(remote, request);
        }
        return;
    }
    uv_timer_start(&remote->timer, reconnect_or_fail, RECONNECT_MS, 0);
    if (error->code == ERROR_DENIED || uv_now(remote->timer.loop) >= remote->retry_until_ms)
        fail_where(remote, is_waiting, error->text);
}

static void reconnect_or_fail(uv_timer_t *timer)
{
    struct remote *remote = timer->data;
    if (remote->interrupted) {
        fail_where(remote, is_waiting, "this epochd is stopping");
    } else if (!remote->connection && !remote->connecting && !list_is_empty(&remote->requests)) {
        remote->connecting = true;
        connector_connect(remote->connector, remote->address, TLS_CATALOG, connected, remote);
    }
}

static void submit(struct catalog *catalog, struct query *query)
{
    struct remote *remote = container_of(catalog, struct remote, catalog);
    struct request *request = memory_new(struct request);
    *request = (struct request){.remote = remote, .id = ++remote->last_id, .query = query};
    map_put_number(&remote->by_id, request->id, request);
    list_append(&remote->requests, &request->link);
    if (remote->connection)
        send_query(remote, request);
    if (remote->interrupted ||
        (!remote->connection && !uv_is_active((uv_handle_t *)&remote->timer)))
        uv_timer_start(&remote->timer, reconnect_or_fail, 0, 0);
}

static void interrupt(struct catalog *catalog)
{
    struct remote *remote = container_of(catalog, struct remote, catalog);
    remote->interrupted = true;
    uv_timer_start(&remote->timer, reconnect_or_fail, 0, 0);
}

static void close_remote(struct catalog *catalog)
{
    struct remote *remote = container_of(catalog, struct remote, catalog);
    if (remote->connection)
        connection_close(remote->connection);
    uv_close((uv_handle_t *)&remote->timer, loop_free_owner);
}

struct catalog *catalog_open_remote(uv_loop_t *loop, const char *address,
                                    struct connector *connector, int64_t timeout_ms)
{
    struct remote *remote = memory_new(struct remote);
    *remote = (struct remote){.catalog = {submit, interrupt, close_remote},
                              .address = address,
                              .connector = connector,
                              .timeout_ms = timeout_ms,
                              .retry_until_ms = uv_now(loop) + (uint64_t)timeout_ms};
    list_init(&remote->requests);
    loop_timer_init(loop, &remote->timer, remote);
    return &remote->catalog;
}
