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
#include "daemon/model/message.h"
#include "daemon/model/task.h"
#include "daemon/store/directories.h"
#include "daemon/store/store.h"
#include "proto/limits.h"

#define KNOWN_NODES_FILE "epochd.nodes"

static bool write_identity(const struct store *store, struct identity identity, struct error *error)
{
    scoped_memory char *text = identity_format(identity);
    scoped_memory char *draft = store_draft_name(store, IDENTITY_FILE);
    return fs_replace(store->fd, IDENTITY_FILE, draft, 0644,
                      (struct blob){(uint8_t *)text, strlen(text)}) ||
           fail_errno(error, "cannot write %s/" IDENTITY_FILE, store->path);
}

static bool has(const struct store *store, const char *name)
{
    return faccessat(store->fd, name, F_OK, AT_SYMLINK_NOFOLLOW) == 0;
}

static bool draw_node(uint64_t *node, struct error *error)
{
    if (getentropy(node, sizeof *node) < 0)
        return fail_errno(error, "cannot choose an id for this node");
    *node |= 1;
    return true;
}

/* One that is missing or damaged only makes a rebuild wait for an operator. */
static bool read_known_nodes(struct store *store, struct error *error)
{
    struct blob sealed;
    if (!fs_read_file(store->fd, KNOWN_NODES_FILE, LIMIT_PEER_FRAME_BYTES, &sealed))
        return true;
    store->known_nodes = message_unseal(&pb__known_nodes__descriptor, sealed, error);
    free(sealed.data);
    return store->known_nodes || error->code == ERROR_LOST ||
           fail(error, error->code, "cannot use %s/" KNOWN_NODES_FILE ": %s", store->path,
                error->text);
}

/* With no other record of it, the store becomes a new node, whose jobs a rebuild brings in. */
static bool replace_identity(struct store *store, bool keeps_old, struct error *error)
{
    const Pb__KnownNodes *known = store->known_nodes;
    store->node = known ? known->node : 0;
    store->catalog = known ? known->catalog : 0;
    if (keeps_old && linkat(store->fd, IDENTITY_FILE, store->fd, IDENTITY_FILE ".damaged", 0) < 0 &&
        errno != EEXIST)
        return fail_errno(error, "cannot keep %s/" IDENTITY_FILE " aside", store->path);
    return (known || draw_node(&store->node, error)) &&
           write_identity(store, (struct identity){store->node, store->catalog}, error);
}

static bool identify_without_file(struct store *store, struct error *error)
{
    bool was_a_node = store->known_nodes || (has(store, LAYOUT_USERS) && has(store, LAYOUT_EMPTY) &&
                                             has(store, LAYOUT_INDEXES));
    if (!was_a_node && (has(store, LAYOUT_USERS) || has(store, LAYOUT_INDEXES)))
        return identity_fail_missing(store->path, error);
    store->had_bad_identity = was_a_node;
    return replace_identity(store, false, error);
}

bool store_identify(struct store *store, struct error *error)
{
    struct blob contents;
    bool read = fs_read_file(store->fd, IDENTITY_FILE, IDENTITY_BYTES, &contents);
    int errnum = errno;
    struct identity identity = {0};
    bool parsed = read && identity_parse(contents, store->path, &identity, error);
    free(contents.data);
    if (!read && errnum != ENOENT && errnum != EBADMSG) {
        error_set_system(error, errnum, "cannot read %s/" IDENTITY_FILE, store->path);
        return false;
    }
    if (identity.is_newer || !read_known_nodes(store, error))
        return false;
    if (!read && errnum == ENOENT)
        return identify_without_file(store, error);
    if (parsed && !identity.node && !store->known_nodes)
        return fail(error, ERROR_INVALID,
                    "%s is an archive; give it as --archive, not as --state-dir", store->path);
    store->node = identity.node;
    store->catalog = identity.catalog;
    store->had_bad_identity =
        !parsed || (store->known_nodes && store->known_nodes->node != identity.node);
    if (store->had_bad_identity && !store->known_nodes && !has(store, LAYOUT_EMPTY))
        return fail(
            error, ERROR_INVALID,
            "%s/" IDENTITY_FILE
            " is damaged, and the directory is no node's; give epochd a directory of its own",
            store->path);
    return !store->had_bad_identity || replace_identity(store, true, error);
}

bool store_bind(const struct store *store, struct task *task, struct error *error)
{
    struct blob sealed = message_seal(task->known_nodes);
    scoped_memory uint8_t *bytes = sealed.data;
    scoped_memory char *draft = store_draft_name(store, KNOWN_NODES_FILE);
    return write_identity(store, (struct identity){store->node, task->known_nodes->catalog},
                          error) &&
           (fs_replace(store->fd, KNOWN_NODES_FILE, draft, 0644,
                       (struct blob){bytes, sealed.size}) ||
            fail_errno(error, "cannot write %s/" KNOWN_NODES_FILE, store->path));
}

bool store_take_new_identity(const struct store *store, struct task *task, struct error *error)
{
    struct identity identity = {.catalog = task->known_nodes->catalog};
    if ((unlinkat(store->fd, KNOWN_NODES_FILE, 0) < 0 && errno != ENOENT) || fsync(store->fd) < 0)
        return fail_errno(error, "cannot remove %s/" KNOWN_NODES_FILE, store->path);
    return draw_node(&identity.node, error) && write_identity(store, identity, error);
}
