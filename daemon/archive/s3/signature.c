#include "daemon/archive/s3/signature.h"

#include <openssl/hmac.h>
#include <openssl/sha.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#include "common/scope.h"
#include "common/text.h"
#include "daemon/archive/s3/credentials.h"
#include "daemon/archive/s3/http.h"
#include "daemon/base/memory.h"

struct digest {
    uint8_t bytes[SHA256_DIGEST_LENGTH];
};

struct hex {
    char text[2 * SHA256_DIGEST_LENGTH + 1];
};

static struct digest hmac(const void *key, size_t size, const char *text)
{
    struct digest digest;
    memory_require(HMAC(EVP_sha256(), key, (int)size, (const uint8_t *)text, strlen(text),
                        digest.bytes, NULL));
    return digest;
}

static struct hex to_hex(struct digest digest)
{
    struct hex hex = {""};
    for (size_t i = 0; i < sizeof digest.bytes; i++)
        text_append(hex.text, sizeof hex.text, "%02x", digest.bytes[i]);
    return hex;
}

static int compare_lines(const void *a, const void *b)
{
    return strcmp(*(char *const *)a, *(char *const *)b);
}

/* Hashes the canonical request, and appends the names of the signed headers to `names`. */
static struct digest hash_request(const struct http_request *request, char *names, size_t size)
{
    SCOPED(names_clear) struct names lines = {0};
    for (const struct curl_slist *header = request->headers; header; header = header->next)
        if (text_after("x-amz-", header->data) || text_after("host:", header->data))
            names_add(&lines, header->data);
    if (lines.count)
        qsort(lines.items, lines.count, sizeof *lines.items, compare_lines);
    const char *path = strchr(strstr(request->url, "://") + strlen("://"), '/');
    size_t path_length = strcspn(path, "?");
    scoped_memory char *text = NULL;
    size_t length = 0;
    FILE *out = memory_require(open_memstream(&text, &length));
    fprintf(out, "%s\n%.*s\n%s\n", request->method, (int)path_length, path,
            path + path_length + (path[path_length] == '?'));
    for (size_t i = 0; i < lines.count; i++) {
        int name_length = (int)strcspn(lines.items[i], ":");
        fprintf(out, "%.*s:%s\n", name_length, lines.items[i],
                lines.items[i] + name_length + strlen(": "));
        text_append(names, size, "%s%.*s", i ? ";" : "", name_length, lines.items[i]);
    }
    fprintf(out, "\n%s\n" S3_UNSIGNED_PAYLOAD, names);
    fclose(out);
    struct digest digest;
    SHA256((const uint8_t *)text, length, digest.bytes);
    return digest;
}

void signature_add(struct http_request *request, const struct keys *keys, const char *region,
                   int64_t unix_s)
{
    char time[32];
    strftime(time, sizeof time, "%Y%m%dT%H%M%SZ", gmtime_r(&(time_t){unix_s}, &(struct tm){0}));
    const char *host = strstr(request->url, "://") + strlen("://");
    http_add_header(&request->headers, "host: %.*s", (int)strcspn(host, "/"), host);
    http_add_header(&request->headers, "x-amz-date: %s", time);
    char names[256] = "";
    struct hex hash = to_hex(hash_request(request, names, sizeof names));

    scoped_memory char *day = memory_format("%.8s", time);
    scoped_memory char *scope = memory_format("%s/%s/s3/aws4_request", day, region);
    scoped_memory char *signed_text =
        memory_format("AWS4-HMAC-SHA256\n%s\n%s\n%s", time, scope, hash.text);
    scoped_memory char *secret = memory_format("AWS4%s", keys->secret);
    struct digest key = hmac(secret, strlen(secret), day);
    const char *steps[] = {region, "s3", "aws4_request", signed_text};
    for (size_t i = 0; i < COUNT_OF(steps); i++)
        key = hmac(key.bytes, sizeof key.bytes, steps[i]);
    http_add_header(
        &request->headers,
        "Authorization: AWS4-HMAC-SHA256 Credential=%s/%s, SignedHeaders=%s, Signature=%s",
        keys->id, scope, names, to_hex(key).text);
}
