#include "daemon/for_run.h"

#include <poll.h>
#include <stdio.h>
#include <string.h>

#include "common/clock.h"
#include "common/scope.h"
#include "daemon/archive/archive.h"
#include "daemon/archive/backend.h"
#include "daemon/archive/ownership.h"
#include "daemon/config/load.h"
#include "daemon/files/identity.h"
#include "daemon/io/fs.h"
#include "daemon/io/lock.h"
#include "daemon/store/open.h"

#define NOTE_PREFIX "epochd.run-"

enum {
    NOTE_BYTES = 4096,
    LOCK_RETRY_MS = 20,
};

/* The daemon of a run that was killed is still archiving. */
static int await_lock(const struct config *config, struct error *error)
{
    scoped_memory char *path = memory_format("%s/" STORE_LOCK_FILE, config->state_dir);
    int64_t deadline_ms = clock_steady_ms() + (int64_t)config->stop_timeout_ms;
    int lock;
    while ((lock = lock_take(path, config->state_dir, "--state-dir", error)) < 0 &&
           error->code == ERROR_BUSY && clock_steady_ms() < deadline_ms)
        poll(NULL, 0, LOCK_RETRY_MS);
    return lock;
}

/* A store whose identity is damaged is of no catalog. */
static bool read_catalog(const char *state_dir, uint64_t *catalog, struct error *error)
{
    scoped_memory char *path = memory_format("%s/" IDENTITY_FILE, state_dir);
    struct blob contents;
    struct identity identity = {0};
    if (!fs_read_file(AT_FDCWD, path, IDENTITY_BYTES, &contents))
        return errno == ENOENT || fail_errno(error, "cannot read %s", path);
    *catalog = identity_parse(contents, state_dir, &identity, error) ? identity.catalog : 0;
    free(contents.data);
    return !identity.is_newer;
}

static bool remove_tree(const char *path, struct error *error)
{
    return fs_remove_tree(AT_FDCWD, path) || errno == ENOENT ||
           fail_errno(error, "cannot remove %s", path);
}

static bool set_aside(const struct config *config, struct error *error)
{
    scoped_memory char *aside = memory_format("%s.old", config->state_dir);
    printf("what an earlier archive of that name left on this node is moved to %s\n", aside);
    return remove_tree(aside, error) && (rename(config->state_dir, aside) == 0 ||
                                         fail_errno(error, "cannot move %s", config->state_dir));
}

/*
 * What the last run left on this node may be newer than the archive, and is kept. But once another
 * run has owned the archive, the two have different checkpoints under the same numbers.
 */
static bool prepare_store(const struct config *config, struct archive_handle *archive,
                          bool is_alone, struct error *error)
{
    struct archive_id found;
    uint64_t catalog = 0;
    bool exists = access(config->state_dir, F_OK) == 0;
    scoped_fd lock = exists ? await_lock(config, error) : -1;
    if ((exists && (lock < 0 || !read_catalog(config->state_dir, &catalog, error))) ||
        !ownership_read(archive, 0, &found, error))
        return false;
    if (!found.catalog)
        printf("the archive %s is new\n", config->archive);
    if (!exists)
        return true;
    if (!found.catalog)
        return set_aside(config, error);
    if (found.catalog != catalog)
        return remove_tree(config->state_dir, error);
    /* A cluster's catalog lists nodes that are no longer there, so each run builds its own. */
    scoped_memory char *database = memory_format("%s/catalog.db", config->state_dir);
    scoped_memory char *journal = memory_format("%s-journal", database);
    return is_alone || (remove_tree(journal, error) && remove_tree(database, error));
}

static bool put_note(struct archive_handle *archive, const char *path, struct error *error)
{
    uint8_t text[NOTE_BYTES];
    size_t size = fread(text, 1, sizeof text, stdin);
    return archive->archive->backend->put(archive, path, (struct blob){text, size}, error);
}

static bool print_note(struct archive_handle *archive, const char *path, struct error *error)
{
    struct blob note;
    if (!archive->archive->backend->get(archive, path, NOTE_BYTES, &note, error))
        return false;
    if (note.data)
        fwrite(note.data, 1, note.size, stdout);
    free(note.data);
    return true;
}

static bool perform(const struct config *config, struct archive_handle *archive, const char *action,
                    const char *note, struct error *error)
{
    bool is_alone = strcmp(action, "prepare-alone") == 0;
    if (is_alone || strcmp(action, "prepare") == 0)
        return prepare_store(config, archive, is_alone, error);
    if (!note || strchr(note, '/'))
        return fail(error, ERROR_INVALID, "--with-note needs a name");
    scoped_memory char *path = memory_format(NOTE_PREFIX "%s", note);
    if (strcmp(action, "put") == 0)
        return put_note(archive, path, error);
    if (strcmp(action, "get") == 0)
        return print_note(archive, path, error);
    if (strcmp(action, "remove") == 0)
        return archive->archive->backend->remove(archive, path, error);
    return fail(error, ERROR_INVALID, "there is no action \"%s\"", action);
}

/* Not below a mount point that is not mounted, where it would hide the real one. */
static bool make_directory(const struct archive *archive, struct error *error)
{
    if (archive_is_url(archive->address) || access(archive->address, F_OK) == 0)
        return true;
    return archive->backend->check_address(archive, error) &&
           (fs_make_path(archive->address, FS_PRIVATE_DIR) ||
            fail_errno(error, "cannot make the archive %s", archive->address));
}

bool for_run_perform(const struct config *config, const char *action, const char *note,
                     struct error *error)
{
    struct archive archive;
    struct archive_options options = config_archive_options(config);
    struct store no_store = {0};
    struct task task = {0};
    /* A note has a key in it. */
    umask(S_IRWXG | S_IRWXO);
    if (strcmp(action, "await-store") == 0) {
        scoped_fd lock = await_lock(config, error);
        return lock >= 0;
    }
    if (!*config->archive)
        return fail(error, ERROR_INVALID, "--for-run needs --archive");
    if (!archive_start(&archive, config->archive, &options, &no_store, error))
        return false;
    struct archive_handle *handle =
        make_directory(&archive, error) ? archive.backend->open(&archive, &task, error) : NULL;
    bool done = handle && perform(config, handle, action, note, error);
    if (handle)
        archive.backend->close(handle);
    archive_stop(&archive);
    return done;
}
