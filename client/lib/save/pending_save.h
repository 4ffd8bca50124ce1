/* One rank's part of a save, until it is handed over to the daemon. These need the job locked. */
#pragma once

#include "client/lib/job/job.h"

struct save {
    epochd_job *job;
    struct series *series; /* the job's */
    int64_t began_ns;
    int64_t one_time_ns; /* of its stall, which later saves will not have */
    bool has_returned;
    epochd_save_options options; /* what they point to lasts only until the call returns */
    pb_HandOver request;
    bool may_stage;       /* if it is a snapshot, and needs no files */
    struct error failure; /* makes this a failed save, of which all ranks are told */
    char main_path[PATH_MAX], shard_path[PATH_MAX]; /* empty until they are made */
};

/* A save that stays open between calls, while the program writes its files. */
struct epochd_backup {
    struct save save;
};

/* Makes that the save's failure, unless it has one. */
void save_fail(struct save *save, const struct error *error);

/* Makes main_path or shard_path, or else fails the save. */
bool save_make_dir(struct save *save, bool shard);
/* The same, with one file in that directory. */
void save_write_file(struct save *save, bool shard, const char *name,
                     const struct safetensors_layout *layout);
void save_remove_dirs(const struct save *save);

/*
 * Gives the daemon the directories or the slot, or else the save's failure. Blocks while too many
 * saves are in flight. Deferred failures of earlier saves are not returned. From here on the
 * directories are the daemon's; those of a failed save are removed.
 */
bool save_hand_over(struct save *save, struct error *error);
