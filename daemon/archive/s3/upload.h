/* Copies the task's part from this node to S3. */
#pragma once

#include "common/error.h"
#include "daemon/archive/s3/objects.h"
#include "daemon/model/message.h"
#include "daemon/store/store.h"

bool s3_upload(const struct s3_session *session, const struct store *store, struct error *error);
/* Those of the manifest's files, which a node has begun and not ended. Stores charge for them. */
bool s3_abort_uploads(const struct s3_session *session, const char *checkpoint,
                      const Pb__Manifest *manifest, struct error *error);
