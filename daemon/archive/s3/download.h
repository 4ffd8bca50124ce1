/* Reads the task's part from S3, in ranges side by side, and checks every block. */
#pragma once

#include "common/error.h"
#include "daemon/archive/s3/objects.h"
#include "daemon/io/throttle.h"
#include "daemon/store/store.h"

bool s3_download(const struct s3_session *session, const struct store *store, struct error *error);
/* Keeps nothing. `throttle` may be NULL. */
bool s3_verify(const struct s3_session *session, struct throttle *throttle, struct error *error);
