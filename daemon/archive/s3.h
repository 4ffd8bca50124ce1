/* An archive in a bucket of S3, or of any store with its interface. s3/ has the parts. */
#pragma once

#include "daemon/archive/backend.h"

extern const struct archive_backend s3_backend;
