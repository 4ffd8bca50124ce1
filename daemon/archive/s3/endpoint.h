/* Where a bucket's requests go. */
#pragma once

#include "common/error.h"
#include "daemon/model/archive_options.h"
#include "proto/limits.h"

struct s3_endpoint {
    char scheme[8];
    char
        host[LIMIT_ADDRESS_BYTES + 1]; /* with any port; empty for Amazon's, which has the region */
    char path[LIMIT_ADDRESS_BYTES + 1]; /* that comes before the bucket */
    bool is_virtual_host;
};

/* `url` is NULL for Amazon's. */
bool s3_endpoint_parse(struct s3_endpoint *endpoint, const char *url, const char *bucket,
                       enum s3_addressing addressing, struct error *error);
bool s3_region_is_valid(const char *region);
/* `key` is not encoded yet, and `query` is, or is NULL. The caller frees it. */
char *s3_endpoint_url(const struct s3_endpoint *endpoint, const char *region, const char *bucket,
                      const char *key, const char *query);
