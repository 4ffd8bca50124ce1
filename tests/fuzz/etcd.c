/*
 * Is linked in place of the gateway. The first byte says which query is made, and each line after
 * it is an answer of etcd's. The query ends with an error or with rows, all of which can be read.
 */
#include <string.h>

#include "common/scope.h"
#include "daemon/catalog/etcd.h"
#include "daemon/catalog/gateway.h"
#include "daemon/config/catalog_name.h"
#include "tests/fuzz/fuzz.h"

static char *answers;

struct gateway *gateway_new(const struct config *config, struct names endpoints)
{
    (void)config;
    names_clear(&endpoints);
    return NULL;
}

void gateway_free(struct gateway *gateway)
{
    (void)gateway;
}

void gateway_interrupt(struct gateway *gateway)
{
    (void)gateway;
}

json_t *gateway_await(struct gateway *gateway, json_t *request, int64_t wait_ms)
{
    (void)gateway;
    (void)wait_ms;
    json_decref(memory_require(request));
    return NULL;
}

struct gateway_reply gateway_call(struct gateway *gateway, const char *method, json_t *request,
                                  struct error *error)
{
    (void)gateway;
    (void)method;
    json_decref(memory_require(request));
    const char *line = answers ? strsep(&answers, "\n") : "";
    struct gateway_reply reply = {json_loads(line, 0, NULL), *line == ' ', *line == 'c'};
    error_set(error, reply.body ? ERROR_NONE : ERROR_UNAVAILABLE, "no answer");
    return reply;
}

static void answered(void *context, struct query *query)
{
    (void)context;
    if (query->error.code)
        expect_error(&query->error);
    for (size_t i = 0; i < query->row_count; i++)
        free(memory_copy(query->rows[i].value.data, query->rows[i].value.size));
    query_free(query);
}

void fuzz_run(char *data, size_t size)
{
    static const struct config config = {.catalog = ETCD_SCHEME "a:1/p"};
    answers = data + (size > 0);
    struct query *query = query_new((uint8_t)*data % (QUERY_SWAP + 1), 7, memory_copy_text("k"));
    query_add_edit(query, (struct edit){EDIT_PUT, memory_copy_text("k")});
    query->wait_ms = 1;
    query->answered = answered;
    struct catalog *etcd = catalog_open_etcd(uv_default_loop(), &config, &(struct error){0});
    etcd->submit(etcd, query);
    etcd->close(etcd);
    uv_run(uv_default_loop(), UV_RUN_DEFAULT);
}
