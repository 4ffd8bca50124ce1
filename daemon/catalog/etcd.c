/*
 * A swap is a transaction. A read first gets the catalog's identity, and then the rest as of that
 * moment, in pages; a compaction in between starts it again. Reads are not transactions, because
 * etcd 3.4 refuses those once it is full, and a job must still be able to restore.
 */
#include "daemon/catalog/etcd.h"

#include <string.h>

#include "common/scope.h"
#include "common/text.h"
#include "daemon/base/list.h"
#include "daemon/catalog/etcd_json.h"
#include "daemon/catalog/etcd_watches.h"
#include "daemon/catalog/gateway.h"
#include "daemon/config/catalog_name.h"
#include "daemon/io/pool.h"

enum {
    PAGE_ROWS = 256,
    READ_TRIES = 8,
    QUERY_THREADS = 16,
};

struct etcd {
    struct catalog catalog;
    struct gateway *gateway;
    char *prefix;
    struct pool *queries;
    struct etcd_watches *watches;
};

struct request {
    struct query *query;
    int64_t moment; /* of a read */
};

static bool is_the_catalog(const struct query *query, const json_t *identity_range)
{
    const json_t *found = json_array_get(json_object_get(identity_range, "kvs"), 0);
    scoped_memory uint8_t *identity = etcd_decode(json_object_get(found, "value")).data;
    scoped_memory char *expected = query_identity(query->catalog);
    return !query->catalog || strcmp((char *)identity, expected) == 0;
}

static void add_rows(const struct etcd *etcd, struct query *query, const json_t *range)
{
    const json_t *found = json_object_get(range, "kvs");
    for (size_t i = 0; i < json_array_size(found); i++) {
        const json_t *item = json_array_get(found, i);
        char *key = etcd_decode_key(etcd->prefix, item);
        if (query_wants_row(query, key))
            query_add_row(query, (struct row){key, etcd_decode(json_object_get(item, "value")),
                                              etcd_number_at(item, "mod_revision")});
        else
            free(key);
    }
}

static json_t *describe_next_page(const struct etcd *etcd, const struct query *query,
                                  int64_t moment)
{
    json_t *request = etcd_new_range(etcd->prefix, query->key, query->kind == QUERY_LIST);
    if (query->row_count) {
        scoped_memory char *last = query->group_depth
                                       ? query_key_after_group(query)
                                       : memory_copy_text(query->rows[query->row_count - 1].key);
        json_object_set_new(request, "key", etcd_encode_key(etcd->prefix, last, JUST_AFTER));
    }
    if (query->group_depth)
        json_object_set_new(request, "keys_only", json_true());
    json_object_set_new(request, "revision", json_integer(moment));
    json_object_set_new(request, "limit", json_integer(PAGE_ROWS));
    return request;
}

/* Returns whether to start again. */
static bool read_pages(const struct etcd *etcd, struct query *query, int64_t moment)
{
    for (bool more = true; more;) {
        json_t *request = describe_next_page(etcd, query, moment);
        struct gateway_reply reply =
            gateway_call(etcd->gateway, GATEWAY_READ, request, &query->error);
        if (!reply.body) {
            query_clear_rows(query);
            return reply.compacted;
        }
        add_rows(etcd, query, reply.body);
        more = json_is_true(json_object_get(reply.body, "more"));
        json_decref(reply.body);
    }
    return false;
}

/* Returns the revision of the whole store as of which it was read. */
static int64_t read_rows(const struct etcd *etcd, struct query *query)
{
    query_clear_rows(query);
    for (int tries = 0; tries < READ_TRIES; tries++) {
        json_auto_t *identity =
            gateway_call(etcd->gateway, GATEWAY_READ,
                         etcd_new_range(etcd->prefix, IDENTITY_KEY, false), &query->error)
                .body;
        if (identity && !is_the_catalog(query, identity))
            query_refuse(query);
        if (query->error.code || !read_pages(etcd, query, etcd_revision_of(identity)))
            return etcd_revision_of(identity);
    }
    return 0;
}

static json_t *describe_edit(const struct etcd *etcd, const struct edit *edit)
{
    json_t *range = etcd_new_range(etcd->prefix, edit->key, edit->kind == EDIT_DELETE_PREFIX);
    if (edit->kind != EDIT_PUT)
        return json_pack("{s:o}", "request_delete_range", range);
    json_object_set_new(range, "value", etcd_encode(edit->value.data, edit->value.size));
    return json_pack("{s:o}", "request_put", range);
}

static json_t *describe_swap(const struct etcd *etcd, const struct query *query)
{
    json_t *conditions =
        json_pack("[{s:o, s:s, s:I}]", "key", etcd_encode_key(etcd->prefix, query->key, THE_KEY),
                  "target", "MOD", "mod_revision", (json_int_t)query->revision);
    scoped_memory char *identity = query_identity(query->catalog);
    if (query->catalog)
        json_array_append_new(
            conditions, json_pack("{s:o, s:s, s:o}", "key",
                                  etcd_encode_key(etcd->prefix, IDENTITY_KEY, THE_KEY), "target",
                                  "VALUE", "value", etcd_encode(identity, strlen(identity))));
    json_t *edits = json_array();
    for (size_t i = 0; i < query->edit_count; i++)
        json_array_append_new(edits, describe_edit(etcd, &query->edits[i]));
    return json_pack("{s:o, s:o, s:[{s:o}]}", "compare", conditions, "success", edits, "failure",
                     "request_range", etcd_new_range(etcd->prefix, IDENTITY_KEY, false));
}

/* Sending a swap again is safe, since at most one try can find the revision unchanged. */
static void swap(const struct etcd *etcd, struct query *query)
{
    struct gateway_reply reply =
        gateway_call(etcd->gateway, GATEWAY_CHANGE, describe_swap(etcd, query), &query->error);
    json_auto_t *body = reply.body;
    if (json_is_true(json_object_get(body, "succeeded"))) {
        query->revision = etcd_revision_of(body);
        return;
    }
    query->in_doubt = reply.unanswered;
    if (!body)
        return;
    const json_t *otherwise = json_array_get(json_object_get(body, "responses"), 0);
    if (!is_the_catalog(query, json_object_get(otherwise, "response_range")))
        query_refuse(query);
    else if (query->in_doubt)
        error_set(&query->error, ERROR_UNAVAILABLE, "a member of etcd failed before it answered");
    else
        error_set(&query->error, ERROR_FENCED, "%s has changed in the catalog", query->key);
}

static void run(void *etcd, void *item)
{
    struct request *request = item;
    if (request->query->kind == QUERY_SWAP)
        swap(etcd, request->query);
    else
        request->moment = read_rows(etcd, request->query);
}

static void finish(void *context, void *item)
{
    const struct etcd *etcd = context;
    scoped_memory struct request *request = item;
    struct query *query = request->query;
    if (!etcd_watches_take(etcd->watches, query, request->moment))
        query->answered(query->context, query);
}

static void submit(struct catalog *catalog, struct query *query)
{
    struct etcd *etcd = container_of(catalog, struct etcd, catalog);
    pool_submit(etcd->queries, memory_copy(&(struct request){query}, sizeof(struct request)));
}

static void interrupt(struct catalog *catalog)
{
    const struct etcd *etcd = container_of(catalog, struct etcd, catalog);
    gateway_interrupt(etcd->gateway);
    etcd_watches_interrupt(etcd->watches);
}

static void close_etcd(struct catalog *catalog)
{
    struct etcd *etcd = container_of(catalog, struct etcd, catalog);
    interrupt(catalog);
    pool_close(etcd->queries);
    etcd_watches_close(etcd->watches);
    gateway_free(etcd->gateway);
    free(etcd->prefix);
    free(etcd);
}

struct catalog *catalog_open_etcd(uv_loop_t *loop, const struct config *config, struct error *error)
{
    struct names endpoints = {0};
    const char *prefix =
        catalog_split_etcd(text_after(ETCD_SCHEME, config->catalog), &endpoints, error);
    if (!prefix) {
        names_clear(&endpoints);
        return NULL;
    }
    struct etcd *etcd = memory_new(struct etcd);
    *etcd = (struct etcd){
        .catalog = {submit, interrupt, close_etcd},
        .gateway = gateway_new(config, endpoints),
        .prefix = memory_format("%s%s", prefix, prefix[strlen(prefix) - 1] == '/' ? "" : "/"),
        .queries = pool_open(loop, "epochd-etcd", QUERY_THREADS, run, finish, etcd),
    };
    etcd->watches = etcd_watches_open(loop, &etcd->catalog, etcd->gateway, etcd->prefix);
    return &etcd->catalog;
}
