/* Shared by the files of the store. */
#pragma once

#include "daemon/store/fs.h"
#include "daemon/store/store.h"

/* One for each kind of task. */
typedef bool store_operation(const struct store *store, struct task *task, struct error *error);
store_operation store_admit_user, store_map_slot, store_unmap_slot, store_take, store_write_part,
    store_verify_part, store_mark_committed, store_remove_checkpoint, store_remove_temp,
    store_remove_work, store_survey, store_survey_job;

/* These return a descriptor, or -1 with errno set. `area` is LAYOUT_WORK, _TEMP or _JOBS. */
int store_open_area(const struct store *store, uint32_t uid, const char *area);
int store_open_job(const struct store *store, const struct job *job);
int store_open_checkpoint(const struct store *store, const struct job *job,
                          struct checkpoint_ref ref);

bool store_list_users(const struct store *store, struct numbers *uids, struct error *error);
/* Empties the work and temp directories of all users. */
bool store_remove_litter(const struct store *store, struct error *error);

/* Reads the store's format and the node's id, or gives a new store both. */
bool store_identify(struct store *store, struct error *error);
