/* Finding, and removing, what an S3 archive holds. Each call works on the session's task. */
#pragma once

#include "common/error.h"
#include "daemon/archive/s3/objects.h"

bool s3_write_index(const struct s3_session *session, struct error *error);
bool s3_scan_job(const struct s3_session *session, struct error *error);
bool s3_inventory(const struct s3_session *session, struct error *error);
bool s3_remove_checkpoint(const struct s3_session *session, struct error *error);
