/*
 * Signs a request for another time than this node's clock shows. libcurl signs all others, but up
 * to 8.4 it sends the time twice if it is given one, which no store accepts.
 */
#pragma once

#include "daemon/archive/s3/credentials.h"
#include "daemon/archive/s3/http.h"

#define S3_UNSIGNED_PAYLOAD "UNSIGNED-PAYLOAD"

/* The URL's query must be sorted already. Of the headers, those of x-amz- are signed. */
void signature_add(struct http_request *request, const struct keys *keys, const char *region,
                   int64_t unix_s);
