#include "daemon/store/identity.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/random.h>
#include <unistd.h>

#include "common/error.h"
#include "common/scope.h"
#include "daemon/base/memory.h"
#include "daemon/files/identity.h"
#include "daemon/io/fs.h"
#include "daemon/model/layout.h"
#include "daemon/model/task.h"
#include "daemon/store/directories.h"
#include "daemon/store/store.h"

static bool write_identity(const struct store *store, uint64_t catalog, struct error *error)
{
    scoped_memory char *text = identity_format((struct identity){store->node, catalog});
    scoped_memory char *draft = store_draft_name(store, IDENTITY_FILE);
    return fs_replace(store->fd, IDENTITY_FILE, draft, 0644,
                      (struct blob){(uint8_t *)text, strlen(text)}) ||
           fail_errno(error, "cannot write %s/" IDENTITY_FILE, store->path);
}

bool store_exists(const char *path)
{
    scoped_memory char *file = memory_format("%s/" IDENTITY_FILE, path);
    return access(file, F_OK) == 0;
}

static bool create_identity(struct store *store, struct error *error)
{
    if (faccessat(store->fd, LAYOUT_USERS, F_OK, AT_SYMLINK_NOFOLLOW) == 0 ||
        faccessat(store->fd, LAYOUT_INDEXES, F_OK, AT_SYMLINK_NOFOLLOW) == 0)
        return identity_fail_missing(store->path, error);
    if (getentropy(&store->node, sizeof store->node) < 0)
        return fail_errno(error, "cannot choose an id for this node");
    store->node |= 1;
    return write_identity(store, 0, error);
}

bool store_identify(struct store *store, struct error *error)
{
    struct blob contents;
    if (!fs_read_file(store->fd, IDENTITY_FILE, IDENTITY_BYTES, &contents))
        return errno == ENOENT ? create_identity(store, error)
                               : fail_errno(error, "cannot read %s/" IDENTITY_FILE, store->path);
    struct identity identity = {0};
    bool parsed = identity_parse(contents, store->path, &identity, error);
    free(contents.data);
    store->node = identity.node;
    store->catalog = identity.catalog;
    return parsed &&
           (store->node ||
            fail(error, ERROR_INVALID, "%s is an archive; give it as --archive, not as --state-dir",
                 store->path));
}

bool store_bind(const struct store *store, struct task *task, struct error *error)
{
    return write_identity(store, task->bind.catalog, error);
}
