/*
 * A swap is a transaction. A read first gets the catalog's identity, and then the rest as of that
 * moment, in pages; a compaction in between starts it again. Reads are not transactions, because
 * etcd 3.4 refuses those once it is full, and a job must still be able to restore.
 */
#include "daemon/catalog/etcd.h"

#include <openssl/evp.h>
#include <string.h>

#include "common/scope.h"
#include "common/text.h"
#include "daemon/catalog/gateway.h"
#include "daemon/base/list.h"
#include "daemon/config/catalog_name.h"
#include "daemon/io/pool.h"

enum {
    PAGE_ROWS = 256,
    READ_TRIES = 8,
    QUERY_THREADS = 16,
    WATCH_THREADS = 64,
};

struct etcd {
    struct catalog catalog;
    struct gateway *gateway;
    char *prefix;
    struct pool *queries, *watches;
};

static json_t *encode(const void *data, size_t size)
{
    scoped_memory char *text = memory_zeroed((size + 2) / 3 * 4 + 1, 1);
    EVP_EncodeBlock((uint8_t *)text, data, (int)size);
    return json_string(text);
}

/* The result is followed by a NUL. */
static struct blob decode(const json_t *value)
{
    const char *text = json_is_string(value) ? json_string_value(value) : "";
    size_t length = strlen(text);
    struct blob blob = {memory_zeroed(length + 1, 1), 0};
    int padded = EVP_DecodeBlock(blob.data, (const uint8_t *)text, (int)length);
    /* OpenSSL counts the padding as data, and takes it in any place. */
    if (padded > 0 && length >= 2)
        blob.size = (size_t)padded - (text[length - 1] == '=') - (text[length - 2] == '=');
    return blob;
}

/* 64-bit numbers are strings, and zero is left out. The revision after one must fit too. */
static int64_t number_at(const json_t *object, const char *name)
{
    const char *digits = json_string_value(json_object_get(object, name));
    uint64_t number;
    return digits && text_to_number(digits, INT64_MAX - 1, &number) ? (int64_t)number : 0;
}

static int64_t revision_of(const json_t *reply)
{
    return number_at(json_object_get(reply, "header"), "revision");
}

enum key_form {
    THE_KEY,
    JUST_AFTER,
    AFTER_ALL_THAT_START_SO,
};

static json_t *encode_key(const struct etcd *etcd, const char *key, enum key_form form)
{
    scoped_memory char *whole = memory_format("%s%s", etcd->prefix, key);
    size_t length = strlen(whole);
    if (form == AFTER_ALL_THAT_START_SO)
        whole[length - 1]++;
    return encode(whole, length + (form == JUST_AFTER));
}

static json_t *new_range(const struct etcd *etcd, const char *key, bool is_prefix)
{
    return json_pack("{s:o, s:o*}", "key", encode_key(etcd, key, THE_KEY), "range_end",
                     is_prefix ? encode_key(etcd, key, AFTER_ALL_THAT_START_SO) : NULL);
}

static bool is_the_catalog(const struct query *query, const json_t *identity_range)
{
    const json_t *found = json_array_get(json_object_get(identity_range, "kvs"), 0);
    scoped_memory uint8_t *identity = decode(json_object_get(found, "value")).data;
    scoped_memory char *expected = query_identity(query->catalog);
    return !query->catalog || strcmp((char *)identity, expected) == 0;
}

static void add_rows(const struct etcd *etcd, struct query *query, const json_t *range)
{
    const json_t *found = json_object_get(range, "kvs");
    for (size_t i = 0; i < json_array_size(found); i++) {
        const json_t *item = json_array_get(found, i);
        scoped_memory char *whole = (char *)decode(json_object_get(item, "key")).data;
        const char *key = text_after(etcd->prefix, whole);
        query_add_row(query, (struct row){memory_copy_text(key ? key : ""),
                                          decode(json_object_get(item, "value")),
                                          number_at(item, "mod_revision")});
    }
}

/* Returns whether to start again. */
static bool read_pages(const struct etcd *etcd, struct query *query, int64_t moment)
{
    for (bool more = true; more;) {
        json_t *request = new_range(etcd, query->key, query->kind == QUERY_LIST);
        if (query->row_count)
            json_object_set_new(
                request, "key",
                encode_key(etcd, query->rows[query->row_count - 1].key, JUST_AFTER));
        json_object_set_new(request, "revision", json_integer(moment));
        json_object_set_new(request, "limit", json_integer(PAGE_ROWS));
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
        json_auto_t *identity = gateway_call(etcd->gateway, GATEWAY_READ,
                                             new_range(etcd, IDENTITY_KEY, false), &query->error)
                                    .body;
        if (identity && !is_the_catalog(query, identity))
            query_refuse(query);
        if (query->error.code || !read_pages(etcd, query, revision_of(identity)))
            return revision_of(identity);
    }
    return 0;
}

static void watch(const struct etcd *etcd, struct query *query)
{
    int64_t moment = read_rows(etcd, query);
    if (query->error.code || query_found_revision(query) != query->revision || query->wait_ms <= 0)
        return;
    gateway_await(etcd->gateway,
                  json_pack("{s:{s:o, s:I}}", "create_request", "key",
                            encode_key(etcd, query->key, THE_KEY), "start_revision",
                            (json_int_t)moment + 1),
                  query->wait_ms);
    read_rows(etcd, query);
}

static json_t *describe_edit(const struct etcd *etcd, const struct edit *edit)
{
    json_t *range = new_range(etcd, edit->key, edit->kind == EDIT_DELETE_PREFIX);
    if (edit->kind != EDIT_PUT)
        return json_pack("{s:o}", "request_delete_range", range);
    json_object_set_new(range, "value", encode(edit->value.data, edit->value.size));
    return json_pack("{s:o}", "request_put", range);
}

static json_t *describe_swap(const struct etcd *etcd, const struct query *query)
{
    json_t *conditions =
        json_pack("[{s:o, s:s, s:I}]", "key", encode_key(etcd, query->key, THE_KEY), "target",
                  "MOD", "mod_revision", (json_int_t)query->revision);
    scoped_memory char *identity = query_identity(query->catalog);
    if (query->catalog)
        json_array_append_new(
            conditions, json_pack("{s:o, s:s, s:o}", "key", encode_key(etcd, IDENTITY_KEY, THE_KEY),
                                  "target", "VALUE", "value", encode(identity, strlen(identity))));
    json_t *edits = json_array();
    for (size_t i = 0; i < query->edit_count; i++)
        json_array_append_new(edits, describe_edit(etcd, &query->edits[i]));
    return json_pack("{s:o, s:o, s:[{s:o}]}", "compare", conditions, "success", edits, "failure",
                     "request_range", new_range(etcd, IDENTITY_KEY, false));
}

/* Sending a swap again is safe, since at most one try can find the revision unchanged. */
static void swap(const struct etcd *etcd, struct query *query)
{
    struct gateway_reply reply =
        gateway_call(etcd->gateway, GATEWAY_CHANGE, describe_swap(etcd, query), &query->error);
    json_auto_t *body = reply.body;
    if (json_is_true(json_object_get(body, "succeeded"))) {
        query->revision = revision_of(body);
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
    struct query *query = item;
    if (query->kind == QUERY_SWAP)
        swap(etcd, query);
    else if (query->kind == QUERY_WATCH)
        watch(etcd, query);
    else
        read_rows(etcd, query);
}

static void finish(void *etcd, void *item)
{
    (void)etcd;
    struct query *query = item;
    query->answered(query->context, query);
}

static void submit(struct catalog *catalog, struct query *query)
{
    struct etcd *etcd = container_of(catalog, struct etcd, catalog);
    pool_submit(query->kind == QUERY_WATCH ? etcd->watches : etcd->queries, query);
}

static void interrupt(struct catalog *catalog)
{
    gateway_interrupt(container_of(catalog, struct etcd, catalog)->gateway);
}

static void close_etcd(struct catalog *catalog)
{
    struct etcd *etcd = container_of(catalog, struct etcd, catalog);
    pool_close(etcd->watches);
    pool_close(etcd->queries);
    gateway_free(etcd->gateway);
    free(etcd->prefix);
    free(etcd);
}

struct catalog *catalog_open_etcd(uv_loop_t *loop, const struct config *config, struct error *error)
{
    struct names endpoints = {0};
    const char *prefix = catalog_split_etcd(text_after(ETCD_SCHEME, config->catalog), &endpoints, error);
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
        .watches = pool_open(loop, "epochd-watch", WATCH_THREADS, run, finish, etcd),
    };
    return &etcd->catalog;
}
