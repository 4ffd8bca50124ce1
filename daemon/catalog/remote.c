/*
 * All queries share one connection. While there is none they wait, for as long as a restart may
 * take. When it is lost, reads are sent again, and a swap that was sent is in doubt.
 */
#include "daemon/catalog/catalog.h"
#include "daemon/catalog/server.h"
#include "daemon/base/list.h"
#include "daemon/model/message.h"
#include "daemon/loop.h"

enum {
    CALL_AGAIN_MS = 100
};

struct asking {
    struct list link;
    uint64_t id;
    struct query *query;
    bool sent;
};

struct remote {
    struct catalog catalog;
    uv_timer_t timer;
    const char *address;
    struct calls *calls;
    int64_t timeout_ms;

    struct connection *connection;
    bool calling, interrupted;
    uint64_t patient_until_ms;
    struct list askings;
    uint64_t last_id;
};

static void send_query(struct remote *remote, struct asking *asking)
{
    const struct query *query = asking->query;
    Pb__QueryEdit edits[QUERY_MAX_EDITS];
    Pb__QueryEdit *listed[QUERY_MAX_EDITS];
    for (size_t i = 0; i < query->edit_count; i++) {
        const struct edit *edit = &query->edits[i];
        edits[i] = (Pb__QueryEdit)MESSAGE(query_edit, .kind = edit->kind, .key = edit->key,
                                          .value = {edit->value.size, edit->value.data});
        listed[i] = &edits[i];
    }
    Pb__Query message =
        MESSAGE(query, .id = asking->id, .kind = query->kind, .catalog = query->catalog,
                .key = query->key, .revision = query->revision, .wait_ms = query->wait_ms,
                .n_edits = query->edit_count, .edits = listed);
    connection_send(remote->connection, message_pack(&message), -1);
    asking->sent = true;
}

static void answer(struct asking *asking)
{
    struct query *query = asking->query;
    list_remove(&asking->link);
    free(asking);
    if (query->error.code)
        query_clear_rows(query);
    query->answered(query->context, query);
}

/* An answer may bring new queries, which are left alone. */
static void fail_where(struct remote *remote, bool (*applies)(const struct asking *),
                       const char *why)
{
    struct list doomed;
    list_init(&doomed);
    list_each (struct asking, asking, &remote->askings, link) {
        if (!applies(asking))
            continue;
        list_remove(&asking->link);
        list_append(&doomed, &asking->link);
    }
    list_each (struct asking, asking, &doomed, link) {
        error_set(&asking->query->error, ERROR_UNAVAILABLE, "the catalog at %s: %s",
                  remote->address, why);
        asking->query->in_doubt = asking->sent && asking->query->kind == QUERY_SWAP;
        answer(asking);
    }
}

static bool is_sent(const struct asking *asking)
{
    return asking->sent;
}

static bool is_waiting(const struct asking *asking)
{
    return !asking->sent || asking->query->kind == QUERY_WATCH;
}

static void on_frame(void *owner, const uint8_t *data, size_t size)
{
    struct remote *remote = owner;
    Pb__QueryAnswer *reply = pb__query_answer__unpack(NULL, size, data);
    list_each (struct asking, asking, &remote->askings, link) {
        if (!reply || asking->id != reply->id)
            continue;
        struct query *query = asking->query;
        const Pb__QueryRow *row = reply->row;
        if (row) {
            struct blob value = {memory_copy(row->value.data, row->value.len), row->value.len};
            query_add_row(query, (struct row){memory_copy_text(row->key), value, row->revision});
        } else {
            query->revision = reply->revision;
            query->in_doubt = reply->in_doubt;
            message_to_error(reply->failure, &query->error);
            answer(asking);
        }
        break;
    }
    message_free(reply);
}

static void tend(uv_timer_t *timer);

static void on_end(void *owner, int64_t silent_ms)
{
    struct remote *remote = owner;
    connection_close(remote->connection);
    remote->connection = NULL;
    remote->patient_until_ms =
        uv_now(remote->timer.loop) + (uint64_t)remote->timeout_ms - (uint64_t)silent_ms;
    list_each (struct asking, asking, &remote->askings, link) {
        query_clear_rows(asking->query);
        asking->sent &= asking->query->kind == QUERY_SWAP;
    }
    uv_timer_start(&remote->timer, tend, CALL_AGAIN_MS, 0);
    fail_where(remote, is_sent, "the connection was lost");
}

static void called(void *owner, int fd, struct tls *tls, const struct error *error)
{
    static const struct connection_kind kind = {.frame_bytes = LIMIT_PEER_FRAME_BYTES,
                                                .backlog_bytes = LIMIT_CATALOG_BACKLOG_BYTES,
                                                .on_frame = on_frame,
                                                .on_end = on_end};
    struct remote *remote = owner;
    remote->calling = false;
    if (tls) {
        remote->connection = connection_new(remote->timer.loop, fd, tls, &kind, remote);
        connection_keep_alive(remote->connection, remote->timeout_ms);
        list_each (struct asking, asking, &remote->askings, link)
            send_query(remote, asking);
        return;
    }
    uv_timer_start(&remote->timer, tend, CALL_AGAIN_MS, 0);
    if (error->code == ERROR_DENIED || uv_now(remote->timer.loop) >= remote->patient_until_ms)
        fail_where(remote, is_waiting, error->text);
}

static void tend(uv_timer_t *timer)
{
    struct remote *remote = timer->data;
    if (remote->interrupted) {
        fail_where(remote, is_waiting, "this epochd is stopping");
    } else if (!remote->connection && !remote->calling && !list_is_empty(&remote->askings)) {
        remote->calling = true;
        calls_make(remote->calls, remote->address, TLS_CATALOG, called, remote);
    }
}

static void submit(struct catalog *catalog, struct query *query)
{
    struct remote *remote = container_of(catalog, struct remote, catalog);
    struct asking *asking = memory_new(struct asking);
    *asking = (struct asking){.id = ++remote->last_id, .query = query};
    list_append(&remote->askings, &asking->link);
    if (remote->connection)
        send_query(remote, asking);
    if (remote->interrupted ||
        (!remote->connection && !uv_is_active((uv_handle_t *)&remote->timer)))
        uv_timer_start(&remote->timer, tend, 0, 0);
}

static void interrupt(struct catalog *catalog)
{
    struct remote *remote = container_of(catalog, struct remote, catalog);
    remote->interrupted = true;
    uv_timer_start(&remote->timer, tend, 0, 0);
}

static void close_remote(struct catalog *catalog)
{
    struct remote *remote = container_of(catalog, struct remote, catalog);
    if (remote->connection)
        connection_close(remote->connection);
    uv_close((uv_handle_t *)&remote->timer, loop_free_owner);
}

struct catalog *catalog_open_remote(uv_loop_t *loop, const char *address, struct calls *calls,
                                    int64_t timeout_ms)
{
    struct remote *remote = memory_new(struct remote);
    *remote = (struct remote){.catalog = {submit, interrupt, close_remote},
                              .address = address,
                              .calls = calls,
                              .timeout_ms = timeout_ms,
                              .patient_until_ms = uv_now(loop) + (uint64_t)timeout_ms};
    list_init(&remote->askings);
    loop_timer_init(loop, &remote->timer, remote);
    return &remote->catalog;
}
