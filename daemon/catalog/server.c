#include "daemon/catalog/server.h"

#include "common/scope.h"
#include "daemon/base/list.h"
#include "daemon/model/message.h"

struct guest {
    struct list link;
    struct server *server;
    struct connection *connection; /* NULL once it has gone */
    size_t queries;
    struct error refusal; /* the answer to each query, if its version is not ours */
};

struct visit {
    struct guest *guest;
    uint64_t id;
};

struct server {
    uv_loop_t *loop;
    struct catalog *catalog;
    const char *node_name;
    int64_t timeout_ms;
    struct list guests;
};

struct server *server_new(uv_loop_t *loop, struct catalog *catalog, const char *node_name,
                          int64_t timeout_ms)
{
    struct server *server = memory_new(struct server);
    *server = (struct server){loop, catalog, node_name, timeout_ms};
    list_init(&server->guests);
    return server;
}

static void hang_up(void *owner, int64_t silent_ms)
{
    (void)silent_ms;
    struct guest *guest = owner;
    connection_close(guest->connection);
    guest->connection = NULL;
    list_remove(&guest->link);
    if (guest->queries == 0)
        free(guest);
}

void server_free(struct server *server)
{
    list_each (struct guest, guest, &server->guests, link)
        hang_up(guest, 0);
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
    struct visit *visit = context;
    struct guest *guest = visit->guest;
    if (guest->connection)
        send_answer(guest->connection, visit->id, query);
    if (--guest->queries == 0 && !guest->connection)
        free(guest);
    query_free(query);
    free(visit);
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

static void serve(struct guest *guest, const Pb__Query *message)
{
    struct query *query =
        query_new(message->kind, message->catalog, memory_copy_text(message->key));
    query->revision = message->revision;
    query->wait_ms = message->wait_ms;
    for (size_t i = 0; i < message->n_edits; i++) {
        const Pb__QueryEdit *edit = message->edits[i];
        struct blob value = {memory_copy(edit->value.data, edit->value.len), edit->value.len};
        query_add_edit(query, (struct edit){edit->kind, memory_copy_text(edit->key), value});
    }
    query->answered = answered;
    query->context = memory_copy(&(struct visit){guest, message->id}, sizeof(struct visit));
    guest->queries++;

    struct catalog *catalog = guest->server->catalog;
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
    struct guest *guest = owner;
    Pb__Query *message = pb__query__unpack(NULL, size, data);
    if (message && guest->refusal.code)
        send_answer(guest->connection, message->id, &(struct query){.error = guest->refusal});
    else if (is_valid(message))
        serve(guest, message);
    else
        hang_up(guest, 0);
    message_free(message);
}

void server_add(struct server *server, int fd, struct tls *tls)
{
    static const struct connection_kind kind = {.frame_bytes = LIMIT_PEER_FRAME_BYTES,
                                                .backlog_bytes = LIMIT_CATALOG_BACKLOG_BYTES,
                                                .on_frame = on_frame,
                                                .on_end = hang_up};
    struct guest *guest = memory_new(struct guest);
    guest->server = server;
    /* Worded for the caller, who shows it. If we hung up, it would only call again. */
    scoped_memory char *own_name = memory_format("the catalog's node %s", server->node_name);
    tls_check_versions(tls, "this node", own_name, &guest->refusal);
    guest->connection = connection_new(server->loop, fd, tls, &kind, guest);
    connection_keep_alive(guest->connection, server->timeout_ms);
    list_append(&server->guests, &guest->link);
}
