/* Shared by the files of the store. An archive is a store too, which no user may enter. */
#pragma once

#include "daemon/io/fs.h"
#include "daemon/store/store.h"

#define scoped_store SCOPED(store_close) struct store

/* One for each kind of task. */
typedef bool store_operation(const struct store *store, struct task *task, struct error *error);
store_operation store_bind, store_prepare_user, store_map_slot, store_unmap_slot, store_take,
    store_write_part, store_share_snapshot, store_unshare_snapshots, store_verify_part,
    store_archive_part, store_unarchive_part, store_write_index, store_remove_checkpoint,
    store_remove_temp, store_remove_work, store_scan, store_scan_job, store_inventory,
    store_scrub_part, store_purge_work, store_measure_disk, store_probe_archive,
    store_claim_archive;

bool store_exists(const char *path);
/* Reads the store's format and identity, or gives a new store both. */
bool store_identify(struct store *store, struct error *error);
/* Gives the catalog that owns it, or 0 for a directory that is no archive yet. */
bool store_identify_archive(const struct store *archive, uint64_t *catalog, struct error *error);
bool store_write_identity(const struct store *store, uint64_t catalog, struct error *error);
/* Refuses any but the one that the task names. Close it even on failure. */
bool store_open_archive(const struct store *store, const struct task *task, struct store *archive,
                        struct error *error);
/* For what will be renamed to `name`. No other node uses it. The caller frees it. */
char *store_draft_name(const struct store *store, const char *name);

/* These return a descriptor, or -1 with errno set. `area` is LAYOUT_WORK, _TEMP or _JOBS. */
int store_open_area(const struct store *store, uint32_t uid, const char *area);
int store_open_indexes(const struct store *store, uint32_t uid);
int store_open_job(const struct store *store, const struct job *job);
int store_open_checkpoint(const struct store *store, const struct job *job,
                          struct checkpoint_ref ref);
/* Whether errno says so, also if a user has put something else in a directory's place. */
bool store_is_absent(void);

/* The directory of a task's checkpoint, which this makes if need be, and those above it. */
struct place {
    int jobs, job, directory;
};

#define scoped_place SCOPED(place_close) struct place

/* Close it even on failure. */
bool place_open(struct place *place, const struct store *store, struct task *task,
                struct error *error);
bool place_sync(const struct place *place, struct error *error);
void place_close(struct place *place);

/* Gives NULL for a index that is missing or damaged. */
bool store_read_index(const struct store *store, const struct job *job, Pb__JobIndex **index,
                     struct error *error);

/* Whether the task's reserve would still be free after this many more bytes. */
bool store_check_reserve(const struct store *store, const struct task *task, uint64_t bytes,
                         struct error *error);
/* What an eviction leaves in the place of a worker's directory. */
bool store_is_stub(const struct stat *status);

/* Adds those that have a directory in `top`, which is LAYOUT_USERS or _INDEXES. */
bool store_list_users(const struct store *store, const char *top, struct numbers *uids,
                      struct error *error);
/* Empties the work and temp directories of all users, and lets them in again after a copy. */
bool store_recover_users(const struct store *store, struct error *error);

/* Of a stored file. Only its user can get as far as its directory. */
static inline mode_t read_only(mode_t mode)
{
    return mode & S_IXUSR ? 0555 : 0444;
}
