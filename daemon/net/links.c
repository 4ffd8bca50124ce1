/*
 * Either node may connect to the other, and if both do at once the link has two channels. Each node
 * then sends on the one that it had first. When any of them ends, the node closes them all, so the
 * other side learns of the loss too, and both know that messages may be missing.
 */
#include "daemon/net/links.h"

#include "daemon/base/map.h"
#include "daemon/io/log.h"

/* A connection, or an attempt to make one. */
struct channel {
    struct list in_all, in_link;
    struct links *links;
    /* NULL until the caller has said who it is, and for an attempt that is no longer needed. */
    struct link *link;
    struct connection *connection;
    struct blob *unsent;
    size_t unsent_count;
};

struct link {
    struct list channels;
    uint64_t node;
};

struct links {
    uv_loop_t *loop;
    struct connector *connector;
    uint64_t own_node;
    int64_t timeout_ms;
    event_handler *handle;
    void *context;
    struct map by_node; /* of links, each of which has a channel */
    struct list channels;
};

struct links *links_new(uv_loop_t *loop, struct connector *connector, uint64_t own_node,
                        int64_t timeout_ms, event_handler *handle, void *context)
{
    struct links *links = memory_new(struct links);
    *links = (struct links){loop, connector, own_node, timeout_ms, handle, context};
    list_init(&links->channels);
    return links;
}

static struct channel *new_channel(struct links *links)
{
    struct channel *channel = memory_new(struct channel);
    channel->links = links;
    list_init(&channel->in_link);
    list_append(&links->channels, &channel->in_all);
    return channel;
}

static void free_channel(struct channel *channel)
{
    if (channel->connection)
        connection_close(channel->connection);
    for (size_t i = 0; i < channel->unsent_count; i++)
        free(channel->unsent[i].data);
    free(channel->unsent);
    list_remove(&channel->in_all);
    list_remove(&channel->in_link);
    free(channel);
}

static void free_link(struct links *links, struct link *link)
{
    map_remove_number(&links->by_node, link->node);
    free(link);
}

void links_free(struct links *links)
{
    list_each (struct channel, channel, &links->channels, in_all) {
        struct link *link = channel->link;
        free_channel(channel);
        if (link && list_is_empty(&link->channels))
            free_link(links, link);
    }
    free(links);
}

static struct link *open_link(struct links *links, uint64_t node)
{
    struct link *link = map_get_number(&links->by_node, node);
    if (link)
        return link;
    link = memory_new(struct link);
    link->node = node;
    list_init(&link->channels);
    map_put_number(&links->by_node, node, link);
    return link;
}

static void attach(struct channel *channel, struct link *link)
{
    channel->link = link;
    list_append(&link->channels, &channel->in_link);
}

static void detach(struct channel *channel)
{
    channel->link = NULL;
    list_remove(&channel->in_link);
}

static void on_channel_lost(void *owner, int64_t silent_ms)
{
    struct channel *failed = owner;
    struct links *links = failed->links;
    struct link *link = failed->link;
    free_channel(failed);
    if (!link)
        return;
    list_each (struct channel, channel, &link->channels, in_link) {
        detach(channel);
        if (channel->connection)
            free_channel(channel);
    }
    struct event event = {.kind = EVENT_PEER_LOST, .node = link->node, .silent_ms = silent_ms};
    free_link(links, link);
    links->handle(links->context, &event);
}

static void send_unsent(struct channel *from, struct connection *connection)
{
    for (size_t i = 0; i < from->unsent_count; i++)
        connection_send(connection, from->unsent[i], -1);
    from->unsent_count = 0;
}

/* An attempt of our own that is still under way may date from before the node came back. */
static void accept_channel(struct channel *channel, struct link *link)
{
    struct channel *first = list_first(&link->channels, struct channel, in_link);
    if (first && !first->connection) {
        send_unsent(first, channel->connection);
        detach(first);
    }
    attach(channel, link);
}

/* The caller may be looking for a node that had this address before. */
static void read_hello(struct channel *channel, const uint8_t *data, size_t size)
{
    struct links *links = channel->links;
    Pb__LinkHello *hello = pb__link_hello__unpack(NULL, size, data);
    if (hello && hello->receiver == links->own_node && hello->sender != links->own_node)
        accept_channel(channel, open_link(links, hello->sender));
    else
        free_channel(channel);
    message_free(hello);
}

static void on_frame(void *owner, const uint8_t *data, size_t size)
{
    struct channel *channel = owner;
    if (!channel->link) {
        read_hello(channel, data, size);
        return;
    }
    channel->links->handle(channel->links->context, &(struct event){.kind = EVENT_PEER_MESSAGE,
                                                                    .node = channel->link->node,
                                                                    .data = data,
                                                                    .size = size});
}

static void connect_channel(struct channel *channel, int fd, struct tls *tls)
{
    static const struct connection_kind kind = {.frame_bytes = LIMIT_PEER_FRAME_BYTES,
                                                .backlog_bytes = LIMIT_LINK_BACKLOG_BYTES,
                                                .on_frame = on_frame,
                                                .on_end = on_channel_lost};
    channel->connection = connection_new(channel->links->loop, fd, tls, &kind, channel);
    connection_keep_alive(channel->connection, channel->links->timeout_ms);
}

void links_add(struct links *links, int fd, struct tls *tls)
{
    connect_channel(new_channel(links), fd, tls);
}

static void connected(void *owner, int fd, struct tls *tls, const struct error *error)
{
    struct channel *channel = owner;
    if (tls)
        connect_channel(channel, fd, tls);
    else
        log_write(error->code == ERROR_DENIED ? LOG_WARNING : LOG_DEBUG,
                  "cannot connect to a node: %s", error->text);
    if (!tls || !channel->link) {
        on_channel_lost(channel, 0);
        return;
    }
    Pb__LinkHello hello =
        MESSAGE(link_hello, .sender = channel->links->own_node, .receiver = channel->link->node);
    connection_send(channel->connection, message_pack(&hello), -1);
    send_unsent(channel, channel->connection);
}

void links_send(struct links *links, uint64_t node, const char *address, struct blob message)
{
    struct link *link = open_link(links, node);
    struct channel *channel = list_first(&link->channels, struct channel, in_link);
    if (!channel) {
        channel = new_channel(links);
        attach(channel, link);
        connector_connect(links->connector, address ? address : "", TLS_LINK, connected, channel);
    }
    if (channel->connection)
        connection_send(channel->connection, message, -1);
    else
        array_append(channel->unsent, channel->unsent_count, message);
}
