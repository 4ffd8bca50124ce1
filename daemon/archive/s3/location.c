#include "daemon/archive/s3/location.h"

#include <string.h>

#include "common/error.h"
#include "common/scope.h"
#include "common/text.h"
#include "daemon/base/memory.h"
#include "proto/limits.h"

#define LETTERS_AND_DIGITS "abcdefghijklmnopqrstuvwxyz0123456789"

static bool is_bucket_name(const char *name, size_t length)
{
    return length >= 3 && length <= 63 && strspn(name, LETTERS_AND_DIGITS ".-") == length &&
           strchr(LETTERS_AND_DIGITS, name[0]) && strchr(LETTERS_AND_DIGITS, name[length - 1]);
}

/* Stores and proxies differ in what they make of these. */
static bool has_odd_component(const char *prefix)
{
    scoped_memory char *path = memory_format("/%s", prefix);
    return strstr(path, "//") || strstr(path, "/./") || strstr(path, "/../") || strchr(path, '\\');
}

bool s3_location_parse(const char *url, struct s3_location *location, struct error *error)
{
    const char *bucket = text_after(S3_SCHEME, url);
    size_t length = strcspn(bucket, "/");
    /* The address is not quoted, since it may have a secret. */
    if (strchr(bucket, '?') || (strchr(bucket, '@') && memchr(bucket, ':', length)) ||
        memchr(bucket, '@', length))
        return fail(
            error, ERROR_INVALID,
            "give only s3://BUCKET/PREFIX; keys go in AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY");
    if (!is_bucket_name(bucket, length))
        return fail(error, ERROR_INVALID,
                    "\"%.*s\" is no bucket's name, which has 3 to 63 small letters, digits, dots "
                    "and hyphens; a server's address goes in AWS_ENDPOINT_URL",
                    (int)length, bucket);
    text_format(location->bucket, sizeof location->bucket, "%.*s", (int)length, bucket);
    const char *prefix = bucket + length + (bucket[length] == '/');
    size_t prefix_length = strlen(prefix);
    while (prefix_length > 0 && prefix[prefix_length - 1] == '/')
        prefix_length--;
    if (prefix_length > LIMIT_S3_PREFIX_BYTES)
        return fail(error, ERROR_INVALID, "the prefix has %zu bytes; the limit is %d",
                    prefix_length, LIMIT_S3_PREFIX_BYTES);
    text_format(location->prefix, sizeof location->prefix, "%.*s%s", (int)prefix_length, prefix,
                prefix_length ? "/" : "");
    return !has_odd_component(location->prefix) ||
           fail(error, ERROR_INVALID,
                "the prefix has a backslash, two slashes in a row, or a component . or ..");
}
