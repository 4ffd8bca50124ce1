/*
 * Any bytes come on a link or on a connection to or from the catalog. How they are cut into pieces
 * changes nothing, the catalog gets only legal queries, and each query is answered once.
 */
#include <string.h>

#include "common/scope.h"
#include "daemon/catalog/remote.h"
#include "daemon/catalog/server.h"
#include "daemon/io/log.h"
#include "daemon/net/links.h"
#include "tests/fuzz/playback.h"
#include "tests/fuzz/structured.h"
#include "tests/fuzz/table.h"

enum {
    OWN_NODE = 1,
    TIMEOUT_MS = 60 * 1000,
};

const ProtobufCMessageDescriptor *const fuzz_input_type = &pb__traffic__descriptor;

static void play_to_the_end(uv_loop_t *loop)
{
    while (!playback.ended)
        uv_run(loop, UV_RUN_ONCE);
    playback.ended = 0;
}

static void collect(void *heard, const struct event *event)
{
    expect(event->node != OWN_NODE);
    frames_add(heard, (struct blob){(uint8_t *)event->data, event->size});
}

static struct blob hear_link(uv_loop_t *loop)
{
    struct blob heard = {0};
    struct links *links = links_new(loop, NULL, OWN_NODE, TIMEOUT_MS, collect, &heard);
    int fd;
    struct tls *tls = playback_accept(&fd);
    links_add(links, fd, tls);
    play_to_the_end(loop);
    links_free(links);
    return heard;
}

static void run_link(uv_loop_t *loop)
{
    scoped_blob in_pieces = hear_link(loop);
    playback.piece_bytes = 0;
    scoped_blob at_once = hear_link(loop);
    expect(in_pieces.size == at_once.size);
    expect(!at_once.size || memcmp(in_pieces.data, at_once.data, at_once.size) == 0);
}

/* Each query is answered when the next comes, so the last one outlives its connection. */
struct slow_catalog {
    struct catalog catalog;
    struct table table;
    struct query *waiting;
};

static void submit(struct catalog *catalog, struct query *query)
{
    struct slow_catalog *slow = (struct slow_catalog *)catalog;
    expect(!query || query->kind <= QUERY_SWAP);
    for (size_t i = 0; query && i < query->edit_count; i++)
        expect(query->edits[i].kind <= EDIT_DELETE_PREFIX);
    if (slow->waiting) {
        table_answer(&slow->table, slow->waiting);
        slow->waiting->answered(slow->waiting->context, slow->waiting);
    }
    slow->waiting = query;
}

static void run_catalog(uv_loop_t *loop)
{
    struct slow_catalog slow = {{submit}};
    struct server *server = server_new(loop, &slow.catalog, "alpha", TIMEOUT_MS);
    int fd;
    struct tls *tls = playback_accept(&fd);
    server_add(server, fd, tls);
    play_to_the_end(loop);
    server_free(server);
    submit(&slow.catalog, NULL);
    table_clear(&slow.table);
}

static void answered(void *unanswered, struct query *query)
{
    if (query->error.code)
        expect_error(&query->error);
    expect(!query->error.code || query->row_count == 0);
    --*(int *)unanswered;
    query_free(query);
}

static void run_answers(uv_loop_t *loop)
{
    struct connector *connector = connector_new(loop, &(struct key){0}, TIMEOUT_MS);
    struct catalog *remote = catalog_open_remote(loop, "", connector, TIMEOUT_MS);
    int unanswered = 0;
    for (enum query_kind kind = QUERY_LIST; kind <= QUERY_SWAP; kind++, unanswered++) {
        struct query *query = query_new(kind, 0, memory_copy_text("key"));
        query->answered = answered;
        query->context = &unanswered;
        remote->submit(remote, query);
    }
    play_to_the_end(loop);
    remote->interrupt(remote);
    uv_run(loop, UV_RUN_NOWAIT);
    expect(unanswered == 0);
    connector_free(connector);
    remote->close(remote);
}

static void add_packet(struct blob *stream, const Pb__Packet *packet)
{
    if (packet->what_case == PB__PACKET__WHAT_NOISE) {
        frames_add_noise(stream, packet->noise);
    } else if (packet->what_case == PB__PACKET__WHAT_FRAME) {
        frames_add(stream, (struct blob){packet->frame.data, packet->frame.len});
    } else if (packet->what_case != PB__PACKET__WHAT__NOT_SET) {
        /* The other alternatives are all messages, in one place. */
        frames_add_message(stream, packet->query);
    }
}

void fuzz_run_message(void *input)
{
    const Pb__Traffic *traffic = input;
    scoped_blob stream = {0};
    for (size_t i = 0; i < traffic->n_packets; i++)
        add_packet(&stream, traffic->packets[i]);
    playback = (struct playback){stream, traffic->piece_bytes};
    log_set_level(LOG_ERR);

    uv_loop_t *loop = uv_default_loop();
    if (traffic->service == PB__TRAFFIC__SERVICE__LINK)
        run_link(loop);
    else if (traffic->service == PB__TRAFFIC__SERVICE__CATALOG)
        run_catalog(loop);
    else
        run_answers(loop);
    uv_run(loop, UV_RUN_DEFAULT);
}
