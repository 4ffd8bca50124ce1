/*
 * The file KEY is a job's whole index, or else the changes since the whole one in KEY.base. The
 * base is synced before the first changes replace KEY, and is removed only after a whole index has
 * replaced them. So each write takes effect with the one rename of KEY, and no power cut parts the
 * two.
 */
#include "daemon/store/index.h"

#include <errno.h>
#include <stdlib.h>
#include <unistd.h>

#include "common/error.h"
#include "common/scope.h"
#include "daemon/base/memory.h"
#include "daemon/io/fs.h"
#include "daemon/model/index.h"
#include "daemon/model/layout.h"
#include "daemon/model/message.h"
#include "daemon/model/task.h"
#include "daemon/store/directories.h"
#include "daemon/store/store.h"
#include "proto/limits.h"

#define scoped_index SCOPED(free_index) Pb__JobIndex *

enum {
    /* A try fails only if the whole index is rewritten between two reads. */
    READ_TRIES = 8
};

static void free_index(Pb__JobIndex **index)
{
    message_free(*index);
}

static char *name_of_base(const struct job *job)
{
    return memory_format("%s.base", job->key.text);
}

/* Gives NULL for one that is missing or damaged. */
static bool read_file(const struct store *store, int user, const char *name, Pb__JobIndex **index,
                      struct error *error)
{
    *index = NULL;
    struct blob sealed;
    if (!fs_read_file(user, name, LIMIT_PEER_FRAME_BYTES, &sealed))
        return errno == ENOENT || errno == EBADMSG ||
               fail_errno(error, "cannot read the job's index in %s", store->path);
    *index = message_unseal_up_to(INDEX_CHANGES_FORMAT, &pb__job_index__descriptor, sealed, error);
    free(sealed.data);
    return *index || error->code == ERROR_LOST ||
           fail(error, error->code, "cannot use the job's index in %s: %s", store->path,
                error->text);
}

static bool write_file(const struct store *store, int user, const struct job *job, const char *name,
                       const Pb__JobIndex *index, struct error *error)
{
    struct blob sealed = message_seal(index);
    scoped_memory uint8_t *bytes = sealed.data;
    scoped_memory char *draft = store_draft_name(store, job->key.text);
    return fs_replace(user, name, draft, store_mode(store, 0600),
                      (struct blob){bytes, sealed.size}) ||
           fail_errno(error, "cannot write the job's index in %s", store->path);
}

static bool write_changes(const struct store *store, int user, const struct task *task,
                          struct error *error)
{
    const struct job *job = &task->job;
    scoped_index stored = NULL;
    if (!read_file(store, user, job->key.text, &stored, error))
        return false;
    if (!stored || !index_is_followed_by(stored, task->index))
        return fail(error, ERROR_LOST, "the job's index in %s is not as it was left", store->path);
    scoped_memory char *base = name_of_base(job);
    return (stored->has_base_sequence || write_file(store, user, job, base, stored, error)) &&
           write_file(store, user, job, job->key.text, task->index, error);
}

static bool write_whole(const struct store *store, int user, const struct task *task,
                        struct error *error)
{
    if (!write_file(store, user, &task->job, task->job.key.text, task->index, error))
        return false;
    /* One that stays is never read, and goes the next time. */
    scoped_memory char *base = name_of_base(&task->job);
    if (!store->is_archive)
        unlinkat(user, base, 0);
    return true;
}

bool store_write_index(const struct store *store, struct task *task, struct error *error)
{
    scoped_fd user = store_open_indexes(store, task->job.uid);
    if (user < 0 && errno == ENOENT) {
        scoped_fd indexes =
            fs_ensure_dir(store->fd, LAYOUT_INDEXES, store_mode(store, FS_PRIVATE_DIR));
        user = fs_ensure_dir(indexes, layout_user(task->job.uid).text,
                             store_mode(store, FS_PRIVATE_DIR));
        if (user < 0 || fsync(indexes) < 0 || fsync(store->fd) < 0)
            return fail_errno(error, "cannot make %s/" LAYOUT_INDEXES, store->path);
    }
    return task->index->has_base_sequence ? write_changes(store, user, task, error)
                                          : write_whole(store, user, task, error);
}

static bool add_base(const struct store *store, int user, const struct job *job,
                     const Pb__JobIndex *changes, Pb__JobIndex **index, struct error *error)
{
    scoped_memory char *name = name_of_base(job);
    scoped_index base = NULL;
    bool is_read = read_file(store, user, name, &base, error);
    *index = base ? index_merge(base, changes) : NULL;
    return is_read;
}

/* An inventory reads while the index is written. Only changes that stay without a base are damage.
 */
bool store_read_index(const struct store *store, const struct job *job, Pb__JobIndex **index,
                      struct error *error)
{
    scoped_fd user = store_open_indexes(store, job->uid);
    uint64_t missed_base = 0;
    for (int try = 0; try < READ_TRIES; try++) {
        if (!read_file(store, user, job->key.text, index, error))
            return false;
        if (!*index || !(*index)->has_base_sequence)
            return true;
        scoped_index changes = *index;
        if (!add_base(store, user, job, changes, index, error))
            return false;
        if (*index || changes->base_sequence == missed_base)
            return true;
        missed_base = changes->base_sequence;
    }
    return fail(error, ERROR_UNAVAILABLE,
                "the job's index in %s changes faster than it can be read; try again", store->path);
}
