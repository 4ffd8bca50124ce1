#include "daemon/archive/s3/endpoint.h"

#include <string.h>

#include "common/error.h"
#include "common/scope.h"
#include "common/text.h"
#include "daemon/archive/s3/http.h"
#include "daemon/base/memory.h"
#include "daemon/model/archive_options.h"
#include "proto/limits.h"

static void free_url(CURLU **url)
{
    curl_url_cleanup(*url);
}

/* Returns false if the URL lacks it. */
static bool get_part(CURLU *url, CURLUPart part, char *text, size_t size)
{
    char *found = NULL;
    bool has = curl_url_get(url, part, &found, CURLU_NO_DEFAULT_PORT) == CURLUE_OK;
    text_copy(text, size, has ? found : "");
    curl_free(found);
    return has;
}

bool s3_endpoint_parse(struct s3_endpoint *endpoint, const char *url, const char *bucket,
                       enum s3_addressing addressing, struct error *error)
{
    /* Amazon's certificate does not cover a name with more dots, and other stores need DNS for it.
     */
    *endpoint = (struct s3_endpoint){.scheme = "https",
                                     .is_virtual_host = addressing == S3_ADDRESSING_AUTO
                                                            ? !url && !strchr(bucket, '.')
                                                            : addressing == S3_ADDRESSING_VIRTUAL};
    if (!url)
        return true;
    SCOPED(free_url) CURLU *parsed = memory_require(curl_url());
    char extra[16];
    /* It is not quoted, since it may have a password. */
    if ((!text_after("http://", url) && !text_after("https://", url)) ||
        strlen(url) > LIMIT_ADDRESS_BYTES ||
        curl_url_set(parsed, CURLUPART_URL, url, 0) != CURLUE_OK ||
        get_part(parsed, CURLUPART_USER, extra, sizeof extra) ||
        get_part(parsed, CURLUPART_QUERY, extra, sizeof extra))
        return fail(error, ERROR_INVALID,
                    "AWS_ENDPOINT_URL, or the profile's endpoint_url, is not of the form "
                    "https://HOST[:PORT] or http://HOST[:PORT]");
    get_part(parsed, CURLUPART_SCHEME, endpoint->scheme, sizeof endpoint->scheme);
    get_part(parsed, CURLUPART_HOST, endpoint->host, sizeof endpoint->host);
    if (get_part(parsed, CURLUPART_PORT, extra, sizeof extra))
        text_append(endpoint->host, sizeof endpoint->host, ":%s", extra);
    get_part(parsed, CURLUPART_PATH, endpoint->path, sizeof endpoint->path);
    for (size_t length = strlen(endpoint->path); length > 0 && endpoint->path[length - 1] == '/';)
        endpoint->path[--length] = '\0';
    return true;
}

bool s3_region_is_valid(const char *region)
{
    size_t length =
        strspn(region, "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789-_");
    return length > 0 && length < 64 && !region[length];
}

static char *escape_key(const char *key)
{
    char *escaped = http_escape(key);
    char *to = escaped;
    for (const char *from = escaped; *from;) {
        const char *rest = text_after("%2F", from);
        *to++ = (char)(rest ? '/' : *from);
        from = rest ? rest : from + 1;
    }
    *to = '\0';
    return escaped;
}

char *s3_endpoint_url(const struct s3_endpoint *endpoint, const char *region, const char *bucket,
                      const char *key, const char *query)
{
    scoped_memory char *host = *endpoint->host
                                   ? memory_copy_text(endpoint->host)
                                   : memory_format("s3.%s.amazonaws.com%s", region,
                                                   text_after("cn-", region) ? ".cn" : "");
    scoped_memory char *path = escape_key(key);
    scoped_memory char *top =
        endpoint->is_virtual_host
            ? memory_format("%s.%s%s/", bucket, host, endpoint->path)
            : memory_format("%s%s/%s%s", host, endpoint->path, bucket, *key ? "/" : "");
    return memory_format("%s://%s%s%s%s", endpoint->scheme, top, path, query ? "?" : "",
                         query ? query : "");
}
