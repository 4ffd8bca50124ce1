/* Marks lie outside the users' directories: a forged one could stop the whole cluster. */
#include "daemon/store/internal.h"

int store_open_marks(const struct store *store, uint32_t uid)
{
    scoped_fd marks = fs_open_dir(store->fd, LAYOUT_MARKS);
    return fs_open_dir(marks, layout_user(uid).text);
}

bool store_write_mark(const struct store *store, struct task *task, struct error *error)
{
    scoped_fd user = store_open_marks(store, task->job.uid);
    if (user < 0 && errno == ENOENT) {
        scoped_fd marks = fs_ensure_dir(store->fd, LAYOUT_MARKS, FS_PRIVATE_DIR);
        user = fs_ensure_dir(marks, layout_user(task->job.uid).text, FS_PRIVATE_DIR);
        if (user < 0 || fsync(marks) < 0 || fsync(store->fd) < 0)
            return fail_errno(error, "cannot make %s/" LAYOUT_MARKS, store->path);
    }
    struct blob sealed = message_seal(task->mark);
    scoped_memory uint8_t *bytes = sealed.data;
    scoped_memory char *draft = store_draft_name(store, task->job.key.text);
    return fs_replace(user, task->job.key.text, draft, 0600, (struct blob){bytes, sealed.size}) ||
           fail_errno(error, "cannot write the job's mark in %s", store->path);
}

bool store_read_mark(const struct store *store, const struct job *job, Pb__Mark **mark,
                     struct error *error)
{
    *mark = NULL;
    struct blob sealed;
    scoped_fd user = store_open_marks(store, job->uid);
    if (!fs_read_file(user, job->key.text, LIMIT_PEER_FRAME_BYTES, &sealed))
        return errno == ENOENT || errno == EBADMSG ||
               fail_errno(error, "cannot read the job's mark in %s", store->path);
    *mark = message_unseal(&pb__mark__descriptor, sealed, error);
    free(sealed.data);
    return *mark || error->code == ERROR_LOST ||
           fail(error, error->code, "cannot use the job's mark in %s: %s", store->path,
                error->text);
}
