#include "daemon/archive/s3/objects.h"

#include <openssl/evp.h>
#include <stdatomic.h>
#include <string.h>
#include <zlib.h>

#include "common/error.h"
#include "common/parallel.h"
#include "common/scope.h"
#include "common/text.h"
#include "daemon/archive/s3/client.h"
#include "daemon/archive/s3/http.h"
#include "daemon/archive/s3/xml.h"
#include "daemon/base/memory.h"
#include "daemon/model/task.h"

struct s3_checksum s3_checksum_of(uint32_t crc32)
{
    const uint8_t bytes[] = {(uint8_t)(crc32 >> 24), (uint8_t)(crc32 >> 16), (uint8_t)(crc32 >> 8),
                             (uint8_t)crc32};
    struct s3_checksum encoded;
    EVP_EncodeBlock((uint8_t *)encoded.base64, bytes, sizeof bytes);
    return encoded;
}

bool s3_get(const struct s3_session *session, const char *path, size_t most_bytes,
            struct blob *contents, struct error *error)
{
    *contents = (struct blob){0};
    scoped_reply reply;
    if (!s3_perform(session->client, session->task,
                    &(struct s3_request){"GET", path, .most_reply_bytes = most_bytes}, &reply,
                    error))
        return reply.is_missing ||
               (reply.http.is_too_large && fail(error, ERROR_LOST, "%s is too large", path));
    *contents = (struct blob){(uint8_t *)reply.http.body, reply.http.size};
    reply.http.body = NULL;
    return true;
}

bool s3_put(const struct s3_session *session, const char *path, struct blob contents,
            struct error *error)
{
    scoped_memory char *header =
        memory_format("x-amz-checksum-crc32: %s",
                      s3_checksum_of((uint32_t)crc32_z(0, contents.data, contents.size)).base64);
    scoped_reply reply;
    return s3_perform(session->client, session->task,
                      &(struct s3_request){"PUT", path, .header = header, .body = contents.data,
                                           .body_bytes = contents.size},
                      &reply, error);
}

bool s3_delete(const struct s3_session *session, const char *path, struct error *error)
{
    scoped_reply reply;
    return s3_perform(session->client, session->task, &(struct s3_request){"DELETE", path}, &reply,
                      error) ||
           reply.is_missing;
}

/* A listing encodes keys as a form does, with + for a space. */
static char *decode_key(const char *text, bool is_encoded)
{
    char *key = memory_copy_text(text);
    if (!is_encoded)
        return key;
    for (char *plus; (plus = strchr(key, '+'));)
        *plus = ' ';
    char *decoded = memory_require(curl_easy_unescape(NULL, key, 0, NULL));
    text_copy(key, strlen(key) + 1, decoded);
    curl_free(decoded);
    return key;
}

static void add_page(const struct xml *page, const char *prefix, struct names *names)
{
    bool is_encoded = xml_find(page, "EncodingType") != NULL;
    size_t skipped = strlen(prefix);
    for (size_t i = 0; i < page->count; i++) {
        const struct xml_element *element = &page->elements[i];
        bool is_directory = strcmp(element->name, "Prefix") == 0;
        if (element->depth != 2 || (!is_directory && strcmp(element->name, "Key") != 0))
            continue;
        scoped_memory char *key = decode_key(element->text, is_encoded);
        size_t length = strlen(key);
        if (length <= skipped + is_directory || strncmp(key, prefix, skipped) != 0)
            continue;
        key[length - is_directory] = '\0';
        names_add(names, key + skipped);
    }
}

static bool list(const struct s3_session *session, const char *directory, bool is_tree, size_t most,
                 struct names *names, struct error *error)
{
    scoped_memory char *prefix =
        memory_format("%s%s%s", session->client->location.prefix, directory, *directory ? "/" : "");
    scoped_memory char *escaped = http_escape(prefix);
    scoped_memory char *token = NULL;
    do {
        scoped_memory char *query = memory_format(
            "%s%s%s%sencoding-type=url&list-type=2&prefix=%s", token ? "continuation-token=" : "",
            token ? token : "", token ? "&" : "", is_tree ? "" : "delimiter=%2F&", escaped);
        scoped_reply reply;
        if (!s3_perform(session->client, session->task,
                        &(struct s3_request){"GET", NULL, query, .root = "ListBucketResult"},
                        &reply, error))
            return false;
        add_page(&reply.xml, prefix, names);
        const char *truncated = xml_find(&reply.xml, "IsTruncated");
        if (!truncated || strcmp(truncated, "true") != 0)
            return true;
        const char *next = xml_find(&reply.xml, "NextContinuationToken");
        scoped_memory char *last = token;
        token = http_escape(next ? next : "");
        /* A listing that ends early would pass for an archive with less in it. */
        if (!*token || (last && strcmp(last, token) == 0))
            return fail(error, ERROR_UNAVAILABLE, "the archive %s cuts a listing short",
                        session->client->address);
    } while (names->count < most);
    return true;
}

bool s3_list(const struct s3_session *session, const char *directory, size_t most,
             struct names *names, struct error *error)
{
    return list(session, directory, false, most, names, error);
}

bool s3_list_tree(const struct s3_session *session, const char *directory, size_t most,
                  struct names *paths, struct error *error)
{
    return list(session, directory, true, most, paths, error);
}

struct loop {
    struct s3_client *client;
    s3_step *step;
    void *context;
    size_t count;
    atomic_size_t next;
    atomic_bool has_failed;
    struct error error; /* of whoever has set that */
};

static void *take_steps(void *context)
{
    struct loop *loop = context;
    for (size_t index; !loop->has_failed && (index = loop->next++) < loop->count;) {
        struct error error;
        while (sem_wait(&loop->client->streams) < 0)
            continue;
        bool done = loop->step(loop->context, index, &error);
        sem_post(&loop->client->streams);
        if (!done && !atomic_exchange(&loop->has_failed, true))
            loop->error = error;
    }
    return NULL;
}

bool s3_for_each(const struct s3_session *session, size_t count, s3_step *step, void *context,
                 struct error *error)
{
    struct loop loop = {session->client, step, context, count};
    size_t threads = session->task->kind == TASK_ARCHIVE_SCRUB ? 1 : PARALLEL_MAX_THREADS;
    parallel_run((unsigned)(count < threads ? count : threads), take_steps, &loop);
    if (loop.has_failed)
        *error = loop.error;
    return !loop.has_failed;
}
