/* Opening the directories of a store's layout. */
#pragma once

#include <sys/stat.h>

#include "common/error.h"
#include "daemon/base/memory.h"
#include "daemon/model/layout.h"
#include "daemon/store/store.h"

/* These return a descriptor, or -1 with errno set. `area` is LAYOUT_WORK, _TEMP or _JOBS. */
int store_open_area(const struct store *store, uint32_t uid, const char *area);
int store_open_indexes(const struct store *store, uint32_t uid);
int store_open_job(const struct store *store, const struct job *job);
int store_open_checkpoint(const struct store *store, const struct job *job,
                          struct checkpoint_ref ref);
/* Whether errno says so, also if a user has put something else in a directory's place. */
bool store_is_absent(void);
/* Adds those that have a directory in `top`, which is LAYOUT_USERS or _INDEXES. */
bool store_list_users(const struct store *store, const char *top, struct numbers *uids,
                      struct error *error);
/* For what will be renamed to `name`. No other node uses it. The caller frees it. */
char *store_draft_name(const struct store *store, const char *name);
/* What TASK_PURGE_WORK leaves in the place of a worker's directory. */
bool store_is_stub(const struct stat *status);
