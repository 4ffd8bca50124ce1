#include "daemon/catalog/etcd_watches.h"

#include <stdlib.h>
#include <string.h>

#include "common/scope.h"
#include "daemon/base/map.h"
#include "daemon/base/memory.h"
#include "daemon/catalog/catalog.h"
#include "daemon/catalog/etcd_json.h"
#include "daemon/catalog/gateway.h"
#include "daemon/catalog/parked_watches.h"
#include "daemon/io/pool.h"
#include "daemon/model/query.h"

enum {
    /* With more streams than this, some watches see a change only when their time is up. */
    STREAM_THREADS = 64,
    STREAM_WAIT_MS = 5000,
    /* "jobs/UID/", or the whole of a shorter key. */
    SCOPE_COMPONENTS = 2,
    REMEMBERED_CHANGES = 256,
};

struct etcd_watches {
    struct parked_watches parked;
    struct gateway *gateway;
    const char *prefix;
    struct pool *pool;
    struct map streams; /* by scope */
    bool interrupted;
};

/* It is always on a thread, waiting for the changes from `next_revision` on. */
struct stream {
    char *scope;
    int64_t next_revision;
    json_t *answer;
    /* A read may end after a change that it did not see has been reported. */
    struct recent_change {
        char *key;
        int64_t revision;
    } recent[REMEMBERED_CHANGES];
    size_t change_count;
    int64_t forgotten_revision; /* `recent` has all changes after this */
};

static char *scope_of(const char *key)
{
    return memory_format("%.*s", (int)key_prefix_length(key, SCOPE_COMPONENTS), key);
}

static void await_changes(void *context, void *item)
{
    const struct etcd_watches *watches = context;
    struct stream *stream = item;
    json_t *range = etcd_new_range(watches->prefix, stream->scope, true);
    json_object_set_new(range, "start_revision", json_integer(stream->next_revision));
    stream->answer = gateway_await(watches->gateway, json_pack("{s:o}", "create_request", range),
                                   STREAM_WAIT_MS);
}

static void note_change(struct etcd_watches *watches, struct stream *stream, const json_t *row)
{
    struct recent_change *change = &stream->recent[stream->change_count++ % REMEMBERED_CHANGES];
    if (change->key)
        stream->forgotten_revision = change->revision;
    free(change->key);
    change->key = etcd_decode_key(watches->prefix, row);
    change->revision = etcd_number_at(row, "mod_revision");
    stream->next_revision = change->revision + 1;
    parked_watches_wake(&watches->parked, &(struct edit){EDIT_PUT, change->key});
}

static void end_stream(struct etcd_watches *watches, struct stream *stream)
{
    map_remove(&watches->streams, stream->scope, strlen(stream->scope));
    parked_watches_wake_under(&watches->parked, stream->scope);
    for (size_t i = 0; i < REMEMBERED_CHANGES; i++)
        free(stream->recent[i].key);
    free(stream->scope);
    free(stream);
}

/* Without changes it has failed or been quiet, and etcd may since have been compacted or wiped. */
static void changes_came(void *context, void *item)
{
    struct etcd_watches *watches = context;
    struct stream *stream = item;
    json_auto_t *answer = stream->answer;
    const json_t *events = json_object_get(json_object_get(answer, "result"), "events");
    for (size_t i = 0; i < json_array_size(events); i++)
        note_change(watches, stream, json_object_get(json_array_get(events, i), "kv"));
    if (json_array_size(events) && parked_watches_have_under(&watches->parked, stream->scope))
        pool_submit(watches->pool, stream);
    else
        end_stream(watches, stream);
}

static struct stream *open_stream(struct etcd_watches *watches, const char *key, int64_t moment)
{
    scoped_memory char *scope = scope_of(key);
    struct stream *stream = map_get(&watches->streams, scope, strlen(scope));
    if (stream)
        return stream;
    stream = memory_new(struct stream);
    stream->scope = memory_copy_text(scope);
    stream->next_revision = moment + 1;
    stream->forgotten_revision = moment;
    map_put(&watches->streams, scope, strlen(scope), stream);
    pool_submit(watches->pool, stream);
    return stream;
}

static bool may_have_changed(const struct stream *stream, const char *key, int64_t moment)
{
    for (size_t i = 0; i < REMEMBERED_CHANGES; i++)
        if (stream->recent[i].revision > moment && strcmp(stream->recent[i].key, key) == 0)
            return true;
    return moment < stream->forgotten_revision;
}

bool etcd_watches_take(struct etcd_watches *watches, struct query *query, int64_t moment)
{
    if (!parked_watches_would_take(query) || watches->interrupted)
        return false;
    bool is_late = may_have_changed(open_stream(watches, query->key, moment), query->key, moment);
    parked_watches_add(&watches->parked, query);
    if (is_late)
        parked_watches_wake(&watches->parked, &(struct edit){EDIT_PUT, query->key});
    return true;
}

struct etcd_watches *etcd_watches_open(uv_loop_t *loop, struct catalog *catalog,
                                       struct gateway *gateway, const char *prefix)
{
    struct etcd_watches *watches = memory_new(struct etcd_watches);
    parked_watches_init(&watches->parked, catalog, loop);
    watches->gateway = gateway;
    watches->prefix = prefix;
    watches->pool =
        pool_open(loop, "epochd-watch", STREAM_THREADS, await_changes, changes_came, watches);
    return watches;
}

void etcd_watches_interrupt(struct etcd_watches *watches)
{
    watches->interrupted = true;
    parked_watches_wake_under(&watches->parked, "");
}

void etcd_watches_close(struct etcd_watches *watches)
{
    pool_close(watches->pool);
    free(watches);
}
