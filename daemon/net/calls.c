#include "daemon/net/calls.h"

#include "daemon/net/stream.h"
#include "daemon/pool.h"

enum {
    /* A call to a dead machine takes one for the whole time-out. */
    THREADS = 256
};

struct call {
    char *address;
    enum tls_purpose purpose;
    struct stream stream;
    struct error error;
    call_ended *ended;
    void *owner;
};

struct calls {
    const struct key *key;
    int64_t timeout_ms;
    struct pool *pool;
    atomic_bool closing;
};

static void run(void *context, void *item)
{
    const struct calls *calls = context;
    struct call *call = item;
    if (!stream_dial(&call->stream, call->address, calls->key, call->purpose, &call->error))
        stream_close(&call->stream);
}

static void finish(void *context, void *item)
{
    const struct calls *calls = context;
    struct call *call = item;
    if (calls->closing)
        stream_close(&call->stream);
    else
        call->ended(call->owner, call->stream.fd, call->stream.tls, &call->error);
    free(call->address);
    free(call);
}

struct calls *calls_new(uv_loop_t *loop, const struct key *key, int64_t timeout_ms)
{
    struct calls *calls = memory_new(struct calls);
    calls->key = key;
    calls->timeout_ms = timeout_ms;
    calls->pool = pool_open(loop, "epochd-call", THREADS, run, finish, calls);
    return calls;
}

void calls_make(struct calls *calls, const char *address, enum tls_purpose purpose,
                call_ended *ended, void *owner)
{
    struct call *call = memory_new(struct call);
    *call = (struct call){
        .address = memory_copy_text(address),
        .purpose = purpose,
        .stream = {.fd = -1, .timeout_ms = calls->timeout_ms, .cancelled = &calls->closing},
        .ended = ended,
        .owner = owner};
    pool_submit(calls->pool, call);
}

void calls_free(struct calls *calls)
{
    calls->closing = true;
    pool_close(calls->pool);
    free(calls);
}
