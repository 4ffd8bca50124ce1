/* Whole checkpoint directories: finding, marking and removing them. */
#include <inttypes.h>

#include "daemon/store/internal.h"

/* Not what makes a checkpoint committed, but evidence against a catalog that has forgotten it. */
#define COMMITTED_MARK "committed"

int store_open_job(const struct store *store, const struct job *job)
{
    scoped_fd jobs = store_open_area(store, job->uid, LAYOUT_JOBS);
    return fs_open_dir(jobs, job->key.text);
}

int store_open_checkpoint(const struct store *store, const struct job *job,
                          struct checkpoint_ref ref)
{
    scoped_fd job_dir = store_open_job(store, job);
    return fs_open_dir(job_dir, layout_checkpoint(ref).text);
}

/* Also if a user has put something else in a directory's place, which must not stop the daemon. */
static bool is_absent(void)
{
    return errno == ENOENT || errno == ENOTDIR || errno == ELOOP;
}

bool store_mark_committed(const struct store *store, struct task *task, struct error *error)
{
    scoped_fd directory = store_open_checkpoint(store, &task->job, task->ref);
    scoped_fd mark = fs_create_file(directory, COMMITTED_MARK, 0444);
    if (mark < 0 && errno != EEXIST && !is_absent())
        return fail_errno(error, "cannot mark checkpoint %" PRIu64 " as committed", task->ref.id);
    return true;
}

bool store_remove_checkpoint(const struct store *store, struct task *task, struct error *error)
{
    scoped_fd jobs = store_open_area(store, task->job.uid, LAYOUT_JOBS);
    scoped_fd job_dir = fs_open_dir(jobs, task->job.key.text);
    if (job_dir < 0 && is_absent())
        return true;
    if (job_dir < 0 || !fs_remove_tree(job_dir, layout_checkpoint(task->ref).text))
        return fail_errno(error, "cannot remove checkpoint %" PRIu64, task->ref.id);
    /* Succeeds only if that was the last. */
    unlinkat(jobs, task->job.key.text, AT_REMOVEDIR);
    return true;
}

static bool survey_user(const struct store *store, uint32_t uid, struct task *task,
                        struct error *error)
{
    scoped_fd jobs = store_open_area(store, uid, LAYOUT_JOBS);
    scoped_names keys = {0};
    if (!fs_list(jobs, SIZE_MAX, &keys))
        return is_absent() ||
               fail_errno(error, "cannot list the jobs of uid %" PRIu32 " in %s", uid, store->path);
    for (size_t i = 0; i < keys.count; i++) {
        struct job job;
        if (job_init_from_key(&job, uid, keys.items[i]))
            array_append(task->survey.jobs, task->survey.count, job);
    }
    return true;
}

bool store_survey(const struct store *store, struct task *task, struct error *error)
{
    SCOPED(numbers_clear) struct numbers uids = {0};
    bool listed = store_list_users(store, &uids, error);
    for (size_t i = 0; listed && i < uids.count; i++)
        listed = survey_user(store, uids.items[i], task, error);
    return listed;
}

bool store_survey_job(const struct store *store, struct task *task, struct error *error)
{
    scoped_fd job_dir = store_open_job(store, &task->job);
    scoped_names names = {0};
    if (!fs_list(job_dir, SIZE_MAX, &names))
        return is_absent() || fail_errno(error, "cannot list the job's checkpoints");
    for (size_t i = 0; i < names.count; i++) {
        struct found_checkpoint found;
        if (!layout_parse_checkpoint(names.items[i], &found.ref))
            continue;
        scoped_fd directory = fs_open_dir(job_dir, names.items[i]);
        found.marked =
            directory >= 0 && faccessat(directory, COMMITTED_MARK, F_OK, AT_SYMLINK_NOFOLLOW) == 0;
        array_append(task->survey.checkpoints, task->survey.count, found);
    }
    return true;
}
