#include "daemon/store/directories.h"

#include <errno.h>
#include <inttypes.h>
#include <sys/stat.h>
#include <unistd.h>

#include "common/error.h"
#include "common/scope.h"
#include "common/text.h"
#include "daemon/base/memory.h"
#include "daemon/io/fs.h"
#include "daemon/model/layout.h"
#include "daemon/store/store.h"

int store_open_area(const struct store *store, uint32_t uid, const char *area)
{
    scoped_fd users = fs_open_dir(store->fd, LAYOUT_USERS);
    scoped_fd user = fs_open_dir(users, layout_user(uid).text);
    return fs_open_dir(user, area);
}

int store_open_indexes(const struct store *store, uint32_t uid)
{
    scoped_fd indexes = fs_open_dir(store->fd, LAYOUT_INDEXES);
    return fs_open_dir(indexes, layout_user(uid).text);
}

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

bool store_is_absent(void)
{
    return errno == ENOENT || errno == ENOTDIR || errno == ELOOP;
}

bool store_list_users(const struct store *store, const char *top, struct numbers *uids,
                      struct error *error)
{
    scoped_fd users = fs_open_dir(store->fd, top);
    scoped_names names = {0};
    if (!fs_list(users, SIZE_MAX, &names))
        return errno == ENOENT || fail_errno(error, "cannot list %s/%s", store->path, top);
    for (size_t i = 0; i < names.count; i++) {
        uint64_t uid;
        if (text_to_number(names.items[i], UINT32_MAX, &uid))
            numbers_add(uids, (uint32_t)uid);
    }
    return true;
}

char *store_draft_name(const struct store *store, const char *name)
{
    return memory_format("%s.new-%" PRIx64, name, store->node);
}

bool store_is_stub(const struct stat *status)
{
    return status->st_mode == S_IFREG && status->st_size == 0 && status->st_uid == geteuid();
}
