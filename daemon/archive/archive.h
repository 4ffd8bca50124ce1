/* Performs the core's tasks on the archive, whatever its kind. */
#pragma once

#include "common/error.h"
#include "daemon/archive/backend.h"
#include "daemon/model/archive_options.h"
#include "daemon/model/task.h"
#include "daemon/store/store.h"

/* Fails for a URL that is malformed, or of a kind that there is no backend for. */
bool archive_check_address(const char *address, struct error *error);
bool archive_is_url(const char *address);

/* `address` is "" if there is none. It and the store must outlive the archive. Sends nothing. */
bool archive_start(struct archive *archive, const char *address,
                   const struct archive_options *options, const struct store *store,
                   struct error *error);
void archive_stop(struct archive *archive);
/* Blocks. Any number of threads may call it at once. */
void archive_perform(const struct archive *archive, struct task *task);
