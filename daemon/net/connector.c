#include "daemon/net/connector.h"

#include "daemon/io/pool.h"
#include "daemon/net/stream.h"

enum {
    /* Connecting to a dead machine takes one for the whole time-out. */
    THREADS = 256
};

struct dialing {
    char *address;
    enum tls_purpose purpose;
    struct stream stream;
    struct error error;
    connect_callback *ended;
    void *owner;
};

struct connector {
    const struct key *key;
    int64_t timeout_ms;
    struct pool *pool;
    atomic_bool closing;
};

static void run(void *context, void *item)
{
    const struct connector *connector = context;
    struct dialing *dialing = item;
    if (!stream_dial(&dialing->stream, dialing->address, connector->key, dialing->purpose,
                     &dialing->error))
        stream_close(&dialing->stream);
}

static void finish(void *context, void *item)
{
    const struct connector *connector = context;
    struct dialing *dialing = item;
    if (connector->closing)
        stream_close(&dialing->stream);
    else
        dialing->ended(dialing->owner, dialing->stream.fd, dialing->stream.tls, &dialing->error);
    free(dialing->address);
    free(dialing);
}

struct connector *connector_new(uv_loop_t *loop, const struct key *key, int64_t timeout_ms)
{
    struct connector *connector = memory_new(struct connector);
    connector->key = key;
    connector->timeout_ms = timeout_ms;
    connector->pool = pool_open(loop, "epochd-connect", THREADS, run, finish, connector);
    return connector;
}

void connector_connect(struct connector *connector, const char *address, enum tls_purpose purpose,
                       connect_callback *ended, void *owner)
{
    struct dialing *dialing = memory_new(struct dialing);
    *dialing = (struct dialing){
        .address = memory_copy_text(address),
        .purpose = purpose,
        .stream = {.fd = -1, .timeout_ms = connector->timeout_ms, .cancelled = &connector->closing},
        .ended = ended,
        .owner = owner};
    pool_submit(connector->pool, dialing);
}

void connector_free(struct connector *connector)
{
    connector->closing = true;
    pool_close(connector->pool);
    free(connector);
}
