/*
 * Either node may call the other, and if both do at once there are two connections. Each node then
 * sends on the one that it had first. When any of them ends, the node closes them all, so the other
 * side learns of the loss too, and both know that messages may be missing.
 */
#include "daemon/net/links.h"

#include "daemon/log.h"

/* A connection, or a call that is to become one. */
struct line {
    struct list in_all, in_link;
    struct links *links;
    /* NULL until the caller has said who it is, and for a call that is no longer needed. */
    struct link *link;
    struct connection *connection;
    struct blob *unsent;
    size_t unsent_count;
};

struct link {
    struct list in_all, lines;
    uint64_t node;
};

struct links {
    uv_loop_t *loop;
    struct calls *calls;
    uint64_t own_node;
    int64_t timeout_ms;
    event_handler *handle;
    void *context;
    struct list links, lines;
};

struct links *links_new(uv_loop_t *loop, struct calls *calls, uint64_t own_node, int64_t timeout_ms,
                        event_handler *handle, void *context)
{
    struct links *links = memory_new(struct links);
    *links = (struct links){loop, calls, own_node, timeout_ms, handle, context};
    list_init(&links->links);
    list_init(&links->lines);
    return links;
}

static struct line *new_line(struct links *links)
{
    struct line *line = memory_new(struct line);
    line->links = links;
    list_init(&line->in_link);
    list_append(&links->lines, &line->in_all);
    return line;
}

static void free_line(struct line *line)
{
    if (line->connection)
        connection_close(line->connection);
    for (size_t i = 0; i < line->unsent_count; i++)
        free(line->unsent[i].data);
    free(line->unsent);
    list_remove(&line->in_all);
    list_remove(&line->in_link);
    free(line);
}

void links_free(struct links *links)
{
    list_each (struct line, line, &links->lines, in_all)
        free_line(line);
    list_each (struct link, link, &links->links, in_all)
        free(link);
    free(links);
}

static struct link *open_link(struct links *links, uint64_t node)
{
    list_each (struct link, link, &links->links, in_all)
        if (link->node == node)
            return link;
    struct link *link = memory_new(struct link);
    link->node = node;
    list_init(&link->lines);
    list_append(&links->links, &link->in_all);
    return link;
}

static void attach(struct line *line, struct link *link)
{
    line->link = link;
    list_append(&link->lines, &line->in_link);
}

static void detach(struct line *line)
{
    line->link = NULL;
    list_remove(&line->in_link);
}

static void lose(void *owner, int64_t silent_ms)
{
    struct line *failed = owner;
    struct links *links = failed->links;
    struct link *link = failed->link;
    free_line(failed);
    if (!link)
        return;
    list_each (struct line, line, &link->lines, in_link) {
        detach(line);
        if (line->connection)
            free_line(line);
    }
    struct event event = {.kind = EVENT_PEER_LOST, .node = link->node, .silent_ms = silent_ms};
    list_remove(&link->in_all);
    free(link);
    links->handle(links->context, &event);
}

static void send_unsent(struct line *from, struct connection *connection)
{
    for (size_t i = 0; i < from->unsent_count; i++)
        connection_send(connection, from->unsent[i], -1);
    from->unsent_count = 0;
}

/* A call of our own that is still under way may date from before the node came back. */
static void accept_line(struct line *line, struct link *link)
{
    struct line *first = list_first(&link->lines, struct line, in_link);
    if (first && !first->connection) {
        send_unsent(first, line->connection);
        detach(first);
    }
    attach(line, link);
}

/* The caller may be looking for a node that had this address before. */
static void read_hello(struct line *line, const uint8_t *data, size_t size)
{
    struct links *links = line->links;
    Pb__LinkHello *hello = pb__link_hello__unpack(NULL, size, data);
    if (hello && hello->receiver == links->own_node && hello->sender != links->own_node)
        accept_line(line, open_link(links, hello->sender));
    else
        free_line(line);
    message_free(hello);
}

static void on_frame(void *owner, const uint8_t *data, size_t size)
{
    struct line *line = owner;
    if (!line->link) {
        read_hello(line, data, size);
        return;
    }
    line->links->handle(line->links->context, &(struct event){.kind = EVENT_PEER_MESSAGE,
                                                              .node = line->link->node,
                                                              .data = data,
                                                              .size = size});
}

static void connect_line(struct line *line, int fd, struct tls *tls)
{
    static const struct connection_kind kind = {.frame_bytes = LIMIT_PEER_FRAME_BYTES,
                                                .backlog_bytes = LIMIT_LINK_BACKLOG_BYTES,
                                                .on_frame = on_frame,
                                                .on_end = lose};
    line->connection = connection_new(line->links->loop, fd, tls, &kind, line);
    connection_keep_alive(line->connection, line->links->timeout_ms);
}

void links_add(struct links *links, int fd, struct tls *tls)
{
    connect_line(new_line(links), fd, tls);
}

static void called(void *owner, int fd, struct tls *tls, const struct error *error)
{
    struct line *line = owner;
    if (tls)
        connect_line(line, fd, tls);
    else
        log_write(error->code == ERROR_DENIED ? LOG_WARNING : LOG_DEBUG, "cannot call a node: %s",
                  error->text);
    if (!tls || !line->link) {
        lose(line, 0);
        return;
    }
    Pb__LinkHello hello =
        MESSAGE(link_hello, .sender = line->links->own_node, .receiver = line->link->node);
    connection_send(line->connection, message_pack(&hello), -1);
    send_unsent(line, line->connection);
}

void links_send(struct links *links, uint64_t node, const char *address, struct blob message)
{
    struct link *link = open_link(links, node);
    struct line *line = list_first(&link->lines, struct line, in_link);
    if (!line) {
        line = new_line(links);
        attach(line, link);
        calls_make(links->calls, address ? address : "", TLS_LINK, called, line);
    }
    if (line->connection)
        connection_send(line->connection, message, -1);
    else
        array_append(line->unsent, line->unsent_count, message);
}
