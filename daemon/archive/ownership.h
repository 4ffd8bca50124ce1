/* Tells an archive from whatever else is at its address, and makes it a catalog's. */
#pragma once

#include "common/error.h"
#include "daemon/archive/backend.h"
#include "daemon/model/archive_owner.h"
#include "daemon/model/task.h"

/* Says what is there, with the label `wanted` if it has that one. */
bool ownership_read(struct archive_handle *handle, uint64_t wanted, struct archive_id *found,
                    struct error *error);
bool ownership_read_leases(struct archive_handle *handle, struct archive_leases *leases,
                           struct error *error);

/* For TASK_ARCHIVE_LEASE and TASK_ARCHIVE_CLAIM, given what was just read. */
bool ownership_renew(struct archive_handle *handle, struct task *task, struct archive_id found,
                     struct error *error);
bool ownership_claim(struct archive_handle *handle, struct task *task, struct archive_id found,
                     struct error *error);
