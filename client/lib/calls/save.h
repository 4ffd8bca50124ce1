/* What backup and snapshot share. All of these are called with the job entered. */
#pragma once

#include "client/lib/job/job.h"
#include "client/lib/tensors/safetensors_write.h"

struct save {
    epochd_job *job;
    struct series *series;
    int64_t began_ns;
    epochd_save_options options; /* what they point to lasts only until the call returns */
    pb_HandOver request;
    struct error trouble; /* makes this a failed save, of which all ranks are told */
    char main_path[PATH_MAX], shard_path[PATH_MAX];
};

/*
 * Fails for a call that cannot count as this rank's turn at all. Other faults are kept as trouble,
 * since the other ranks have to hear of them to stay in step.
 */
bool save_begin(struct save *save, epochd_job *job, int64_t epoch,
                const epochd_save_options *options, struct error *error);
/* Makes main_path or shard_path. A failure becomes the save's trouble. */
bool save_make_dir(struct save *save, bool shard);
/* Makes that directory, with one file in it. */
void save_write_file(struct save *save, bool shard, const char *name, const struct image *image);
void save_remove_dirs(const struct save *save);
/* Fails with this save's own failure only. */
bool save_hand_over(struct save *save, struct error *error);
/* The program goes on from here. Reports earlier failures. */
bool save_return(const struct save *save, struct error *error);
/* Both of those, and reports this save's failure too. */
bool save_finish(struct save *save, struct error *error);
