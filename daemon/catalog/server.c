#include "daemon/catalog/server.h"

#include "common/scope.h"
#include "daemon/base/list.h"
#include "daemon/model/message.h"

struct peer {
    struct list link;
    struct server *server;
    struct connection *connection; /* NULL once it has gone */
    size_t queries;
    struct error refusal; /* the answer to each query, if its version is not ours */
};

struct request {
    struct peer *peer;
    uint64_t id;
};

struct server {
    uv_loop_t *loop;
    struct catalog *catalog;
    const char *node_name;
    int64_t timeout_ms;
    struct list peers;
};

struct server *server_new(uv_loop_t *loop, struct catalog *catalog, const char *node_name,
                          int64_t timeout_ms)
{
    struct server *server = memory_new(struct server);
    *server = (struct server){loop, catalog, node_name, timeout_ms};
    list_init(&server->peers);
    return server;
}

static void disconnect(void *owner, int64_t silent_ms)
{
    (void)silent_ms;
    struct peer *peer = owner;
    connection_close(peer->connection);
    peer->connection = NULL;
    list_remove(&peer->link);
    if (peer->queries == 0)
        free(peer);
}

void server_free(struct server *server)
{
    list_each (struct peer, peer, &server->peers, link)
        disconnect(peer, 0);
    free(server);
}

static void send_answer(struct connection *connection, uint64_t id, const struct query *query)
{
    Pb__QueryAnswer answer = MESSAGE(query_answer, .id = id);
    for (const struct row *row = query->rows; row && row < query->rows + query->row_count; row++) {
        answer.row = &(Pb__QueryRow)MESSAGE(query_row, .key = row->key, .revision = row->revision,
                                            .value = {row->value.size, row->value.data});
        connection_send(connection, message_pack(&answer), -1);
    }
    answer =
        (Pb__QueryAnswer)MESSAGE(query_answer, .id = id, .revision = query->revision,
                                 .failure = WIRE_ERROR(&query->error), .in_doubt = query->in_doubt);
    connection_send(connection, message_pack(&answer), -1);
}

static void answered(void *context, struct query *query)
{
    struct request *request = context;
    struct peer *peer = request->peer;
    if (peer->connection)
        send_answer(peer->connection, request->id, query);
    if (--peer->queries == 0 && !peer->connection)
        free(peer);
    query_free(query);
    free(request);
}

static bool is_valid(const Pb__Query *message)
{
    if (!message || message->kind > QUERY_SWAP || message->n_edits > QUERY_MAX_EDITS)
        return false;
    for (size_t i = 0; i < message->n_edits; i++)
        if (message->edits[i]->kind > EDIT_DELETE_PREFIX)
            return false;
    return true;
}

static void serve(struct peer *peer, const Pb__Query *message)
{
    struct query *query =
        query_new(message->kind, message->catalog, memory_copy_text(message->key));
    query->revision = message->revision;
    query->wait_ms = message->wait_ms;
    query->group_depth = message->group_depth;
    for (size_t i = 0; i < message->n_edits; i++) {
        const Pb__QueryEdit *edit = message->edits[i];
        struct blob value = {memory_copy(edit->value.data, edit->value.len), edit->value.len};
        query_add_edit(query, (struct edit){edit->kind, memory_copy_text(edit->key), value});
    }
    query->answered = answered;
    query->context = memory_copy(&(struct request){peer, message->id}, sizeof(struct request));
    peer->queries++;

    struct catalog *catalog = peer->server->catalog;
    if (catalog) {
        catalog->submit(catalog, query);
        return;
    }
    error_set(&query->error, ERROR_UNAVAILABLE,
              "the node that --catalog names keeps no catalog; start that one with --catalog "
              "embedded");
    answered(query->context, query);
}

static void on_frame(void *owner, const uint8_t *data, size_t size)
{
    struct peer *peer = owner;
    Pb__Query *message = pb__query__unpack(NULL, size, data);
    if (message && peer->refusal.code)
        send_answer(peer->connection, message->id, &(struct query){.error = peer->refusal});
    else if (is_valid(message))
        serve(peer, message);
    else
        disconnect(peer, 0);
    message_free(message);
}

void server_add(struct server *server, int fd, struct tls *tls)
{
    static const struct connection_kind kind = {.frame_bytes = LIMIT_PEER_FRAME_BYTES,
                                                .backlog_bytes = LIMIT_CATALOG_BACKLOG_BYTES,
                                                .on_frame = on_frame,
                                                .on_end = disconnect};
    struct peer *peer = memory_new(struct peer);
    peer->server = server;
    /* Worded for the caller, who shows it. If we disconnected, it would only connect again. */
    scoped_memory char *own_name = memory_format("the catalog's node %s", server->node_name);
    tls_check_versions(tls, "this node", own_name, &peer->refusal);
    peer->connection = connection_new(server->loop, fd, tls, &kind, peer);
    connection_keep_alive(peer->connection, server->timeout_ms);
    list_append(&server->peers, &peer->link);
}
