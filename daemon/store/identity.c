/* The file that makes a directory a store. It is text, so that a person can read and mend it. */
#include <inttypes.h>
#include <string.h>
#include <sys/random.h>

#include "common/text.h"
#include "daemon/store/internal.h"

#define IDENTITY_FILE "epochd.store"

enum {
    STORE_FORMAT = 1,
    IDENTITY_BYTES = 4096,
};

char *store_draft_name(const struct store *store, const char *name)
{
    return memory_format("%s.new-%" PRIx64, name, store->node);
}

bool store_write_identity(const struct store *store, uint64_t catalog, struct error *error)
{
    scoped_memory char *text =
        memory_format("format %d\nnode %" PRIu64 "\ncatalog %" PRIu64 "\n", STORE_FORMAT,
                      store->is_archive ? 0 : store->node, catalog);
    scoped_memory char *draft = store_draft_name(store, IDENTITY_FILE);
    return fs_replace(store->fd, IDENTITY_FILE, draft, 0644,
                      (struct blob){(uint8_t *)text, strlen(text)}) ||
           fail_errno(error, "cannot write %s/" IDENTITY_FILE, store->path);
}

/* Whatever is in there would be taken for ours, and some of it removed. */
static bool check_is_unused(const struct store *store, struct error *error)
{
    if (faccessat(store->fd, LAYOUT_USERS, F_OK, AT_SYMLINK_NOFOLLOW) < 0 &&
        faccessat(store->fd, LAYOUT_INDEXES, F_OK, AT_SYMLINK_NOFOLLOW) < 0)
        return true;
    return fail(error, ERROR_INVALID,
                "%s has \"" LAYOUT_USERS "\" or \"" LAYOUT_INDEXES "\" but no file " IDENTITY_FILE
                "; put that file back, or give epochd a directory of its own",
                store->path);
}

static bool read_line(char **rest, const char *key, uint64_t *value)
{
    const char *line = strsep(rest, "\n");
    const char *digits = line ? text_after(key, line) : NULL;
    return digits && text_to_number(digits, UINT64_MAX, value);
}

/* If it fails for want of the file, `missing` is set. */
static bool read_identity(const struct store *store, uint64_t *node, uint64_t *catalog,
                          bool *missing, struct error *error)
{
    struct blob contents;
    bool read = fs_read_file(store->fd, IDENTITY_FILE, IDENTITY_BYTES, &contents);
    *missing = !read && errno == ENOENT;
    if (!read)
        return fail_errno(error, "cannot read %s/" IDENTITY_FILE, store->path);
    scoped_memory char *text = memory_require(strndup((char *)contents.data, contents.size));
    free(contents.data);

    char *rest = text;
    uint64_t format = 0;
    if (read_line(&rest, "format", &format) && format > STORE_FORMAT)
        return fail(error, ERROR_INVALID,
                    "the store in %s has format %" PRIu64
                    ", and this epochd knows up to %d; upgrade epochd",
                    store->path, format, STORE_FORMAT);
    if (format != STORE_FORMAT || !read_line(&rest, "node", node) ||
        !read_line(&rest, "catalog", catalog))
        return fail(error, ERROR_INVALID,
                    "%s/" IDENTITY_FILE " is damaged; it should have the lines \"format %d\", "
                    "\"node NUMBER\" and \"catalog NUMBER\"",
                    store->path, STORE_FORMAT);
    return true;
}

bool store_exists(const char *path)
{
    scoped_memory char *file = memory_format("%s/" IDENTITY_FILE, path);
    return access(file, F_OK) == 0;
}

bool store_identify(struct store *store, struct error *error)
{
    bool missing;
    if (read_identity(store, &store->node, &store->catalog, &missing, error))
        return store->node ||
               fail(error, ERROR_INVALID,
                    "%s is an archive; give it as --archive, not as --state-dir", store->path);
    if (!missing || !check_is_unused(store, error))
        return false;
    if (getentropy(&store->node, sizeof store->node) < 0)
        return fail_errno(error, "cannot choose an id for this node");
    store->node |= 1;
    return store_write_identity(store, 0, error);
}

bool store_identify_archive(const struct store *archive, uint64_t *catalog, struct error *error)
{
    uint64_t node;
    bool missing;
    *catalog = 0;
    if (!read_identity(archive, &node, catalog, &missing, error))
        return missing && check_is_unused(archive, error);
    if (node)
        return fail(error, ERROR_INVALID, "the archive %s is a node's state directory",
                    archive->path);
    return *catalog || fail(error, ERROR_INVALID,
                            "%s/" IDENTITY_FILE " is damaged: it names no catalog", archive->path);
}

bool store_bind(const struct store *store, struct task *task, struct error *error)
{
    return store_write_identity(store, task->bind.catalog, error);
}
