/* The address s3://BUCKET/PREFIX. */
#pragma once

#include "common/error.h"
#include "proto/limits.h"

#define S3_SCHEME "s3://"

struct s3_location {
    char bucket[64];
    char prefix[LIMIT_S3_PREFIX_BYTES + 2]; /* empty, or ends in a slash */
};

bool s3_location_parse(const char *url, struct s3_location *location, struct error *error);
