/* The file that makes a directory a store. It is text, so that a person can read and mend it. */
#include <inttypes.h>
#include <stdio.h>
#include <string.h>
#include <sys/random.h>

#include "daemon/store/internal.h"
#include "proto/text.h"

#define IDENTITY_FILE "epochd.store"
#define NEW_IDENTITY_FILE IDENTITY_FILE ".new"

enum {
    STORE_FORMAT = 1
};

static bool create(struct store *store, struct error *error)
{
    /* Whatever is in there would be taken for ours, and some of it removed. */
    if (faccessat(store->fd, LAYOUT_USERS, F_OK, AT_SYMLINK_NOFOLLOW) == 0)
        return fail(error, ERROR_INVALID,
                    "%s has a directory \"" LAYOUT_USERS "\" but no file " IDENTITY_FILE
                    "; put that file back, or give epochd a directory of its own",
                    store->path);
    if (getrandom(&store->node, sizeof store->node, 0) < 0)
        return fail_errno(error, "cannot choose an id for this node");

    scoped_memory char *text =
        memory_format("format %d\nnode %" PRIu64 "\n", STORE_FORMAT, store->node);
    unlinkat(store->fd, NEW_IDENTITY_FILE, 0);
    if (!fs_write_synced(store->fd, NEW_IDENTITY_FILE, 0644,
                         (struct blob){(uint8_t *)text, strlen(text)}) ||
        renameat(store->fd, NEW_IDENTITY_FILE, store->fd, IDENTITY_FILE) < 0 ||
        fsync(store->fd) < 0)
        return fail_errno(error, "cannot write %s/" IDENTITY_FILE, store->path);
    return true;
}

static bool read_line(char **rest, const char *key, uint64_t *value)
{
    const char *line = strsep(rest, "\n");
    return line && strncmp(line, key, strlen(key)) == 0 &&
           text_to_number(line + strlen(key), UINT64_MAX, value);
}

bool store_identify(struct store *store, struct error *error)
{
    scoped_fd fd = fs_open_file(store->fd, IDENTITY_FILE);
    if (fd < 0 && errno == ENOENT)
        return create(store, error);
    char text[256] = "";
    if (fd < 0 || read(fd, text, sizeof text - 1) < 0)
        return fail_errno(error, "cannot read %s/" IDENTITY_FILE, store->path);

    char *rest = text;
    uint64_t format = 0;
    if (read_line(&rest, "format", &format) && format > STORE_FORMAT)
        return fail(error, ERROR_INVALID,
                    "the store in %s has format %" PRIu64
                    ", and this epochd knows up to %d; upgrade epochd",
                    store->path, format, STORE_FORMAT);
    if (format != STORE_FORMAT || !read_line(&rest, "node", &store->node))
        return fail(error, ERROR_INVALID,
                    "%s/" IDENTITY_FILE " is damaged; it should have the two lines \"format %d\" "
                    "and \"node NUMBER\"",
                    store->path, STORE_FORMAT);
    return true;
}
