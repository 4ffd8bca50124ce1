#include "client/lib/calls/backup.h"

#include <stdlib.h>
#include <sys/statvfs.h>
#include <unistd.h>

#include "client/lib/base/files.h"
#include "client/lib/calls/save.h"
#include "common/text.h"

enum {
    /* With less free than this, a write that failed with no errno is put down to a full disk. */
    FULL_DISK_BYTES = 64 * 1024
};

/*
 * A save that has already failed still needs somewhere to write, since the program's save code may
 * be a collective operation that the other ranks are waiting in.
 */
static bool provide_dir(struct save *save, bool shard, struct error *error)
{
    if (save_make_dir(save, shard))
        return true;
    char path[PATH_MAX];
    if (!files_make_scratch(path)) {
        *error = save->failure;
        return false;
    }
    text_copy(shard ? save->shard_path : save->main_path, PATH_MAX, path);
    return true;
}

void backup_free(epochd_backup *backup)
{
    if (!backup)
        return;
    if (backup->save.failure.code)
        save_remove_dirs(&backup->save);
    backup->save.job->open_backup = NULL;
    free(backup);
}

static void write_state(struct save *save)
{
    struct extent extent = {.data = save->options.state, .bytes = save->options.state_bytes};
    if (save->options.state)
        save_write_file(save, true, STATE_NAME,
                        &(struct safetensors_layout){.extents = &extent, .extent_count = 1});
}

static bool begin(epochd_job *job, int64_t epoch, const epochd_save_options *options,
                  epochd_backup **result, struct error *error)
{
    epochd_backup *backup = calloc(1, sizeof *backup);
    if (!backup)
        return fail_memory(error);
    if (save_begin(&backup->save, job, epoch, options, error)) {
        if (provide_dir(&backup->save, false, error)) {
            write_state(&backup->save);
            *result = job->open_backup = backup;
            return true;
        }
        save_finish(&backup->save, error);
    }
    free(backup);
    return false;
}

epochd_status epochd_backup_begin(epochd_job *job, int64_t epoch,
                                  const epochd_save_options *options, epochd_backup **backup)
{
    struct error *error = api_error();
    if (!api_require(backup, error))
        return api_status(false);
    *backup = NULL;
    if (!job_lock(job, error))
        return api_status(false);
    return job_unlock(job, begin(job, epoch, options, backup, error));
}

const char *epochd_backup_path(const epochd_backup *backup)
{
    return backup->save.main_path;
}

static bool lock_job_of(const epochd_backup *backup, struct error *error)
{
    return api_require(backup, error) && job_lock(backup->save.job, error);
}

epochd_status epochd_backup_shard(epochd_backup *backup, const char **path)
{
    struct error *error = api_error();
    if (!api_require(path, error) || !lock_job_of(backup, error))
        return api_status(false);
    struct save *save = &backup->save;
    *path = save->shard_path;
    return job_unlock(save->job, save->shard_path[0] || provide_dir(save, true, error));
}

static epochd_status free_and_unlock(epochd_backup *backup, bool succeeded)
{
    epochd_job *job = backup->save.job;
    backup_free(backup);
    return job_unlock(job, succeeded);
}

epochd_status epochd_backup_end(epochd_backup *backup)
{
    struct error *error = api_error();
    if (!lock_job_of(backup, error))
        return api_status(false);
    return free_and_unlock(backup, save_finish(&backup->save, error));
}

/* Frameworks often turn ENOSPC into an error of their own, and lose the number on the way. */
static bool is_disk_full(const struct save *save, int errnum)
{
    struct statvfs disk;
    if (errnum)
        return error_code_of_errno(errnum) == ERROR_NO_SPACE;
    return statvfs(save->main_path, &disk) == 0 && disk.f_blocks > 0 &&
           (uint64_t)disk.f_bavail * disk.f_frsize < FULL_DISK_BYTES;
}

epochd_status epochd_backup_abort(epochd_backup *backup, int errnum, const char *reason)
{
    struct error *error = api_error();
    if (!lock_job_of(backup, error))
        return api_status(false);
    struct save *save = &backup->save;
    channel_poll(save->job->client.channel);
    save_fail(save, &save->job->client.channel->broken);
    if (save->failure.code == ERROR_UNAVAILABLE && access(save->main_path, F_OK) < 0)
        error_set(&save->failure, ERROR_UNAVAILABLE,
                  "the directory to save in was removed, since %s", save->failure.text);
    else if (save->failure.code == ERROR_NO_SPACE || is_disk_full(save, errnum))
        error_set(&save->failure, ERROR_NO_SPACE, "there is no space in %s: %s",
                  save->job->client.channel->welcome.state_dir, reason ? reason : "a write failed");
    else
        error_set(&save->failure, ERROR_PEER_LOST, "the program gave it up: %s",
                  reason ? reason : "it did not say why");
    save_hand_over(save, error);
    *error = save->failure;
    return free_and_unlock(backup, false);
}
