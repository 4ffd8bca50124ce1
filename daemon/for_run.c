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
#include "daemon/model/message.h"
#include "daemon/store/index.h"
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

/* The first change after a rebuild raises the sequence far above all that its nodes knew. */
static bool has_gone_on_elsewhere(const Pb__JobIndex *archived, const Pb__JobIndex *local)
{
    return archived && local &&
           (archived->record->origin != local->record->origin ||
            archived->record->sequence > local->record->sequence ||
            archived->record->started_ms > local->record->started_ms);
}

static bool compare_jobs(const struct config *config, struct archive_handle *archive,
                         struct task *task, bool *is_superseded, struct error *error)
{
    scoped_fd fd = fs_open_dir(AT_FDCWD, config->state_dir);
    struct store store = {.path = (char *)config->state_dir, .fd = fd};
    if (!archive->archive->backend->perform(archive, task, error))
        return false;
    for (size_t i = 0; i < task->inventory.count; i++) {
        const Pb__Inventory *archived = task->inventory.items[i];
        struct job job;
        Pb__JobIndex *local;
        job_init(&job, archived->uid, archived->job);
        if (!store_read_index(&store, &job, &local, error))
            return false;
        *is_superseded |= has_gone_on_elsewhere(archived->index, local);
        message_free(local);
    }
    return true;
}

static bool has_jobs(const struct config *config)
{
    scoped_memory char *indexes = memory_format("%s/" LAYOUT_INDEXES, config->state_dir);
    return access(indexes, F_OK) == 0;
}

static bool fail_without_archive(const struct config *config, struct error *error)
{
    return fail(error, ERROR_UNAVAILABLE,
                "the archive %s is missing or empty, but this node has checkpoints from a run on "
                "it. Bring the archive back; or, to start over, give another one or remove %s",
                config->archive, config->state_dir);
}

static bool remove_catalog(const struct config *config, struct error *error)
{
    scoped_memory char *database = memory_format("%s/catalog.db", config->state_dir);
    scoped_memory char *journal = memory_format("%s-journal", database);
    return remove_tree(journal, error) && remove_tree(database, error);
}

/*
 * What the last run left on this node may be newer than the archive, and is kept. But once another
 * run has changed a job, the two have different checkpoints under the same numbers.
 */
static bool prepare_store(const struct config *config, struct archive_handle *archive,
                          struct task *inventory, bool is_alone, struct error *error)
{
    struct archive_id found;
    uint64_t catalog = 0;
    bool exists = access(config->state_dir, F_OK) == 0;
    scoped_fd lock = exists ? await_lock(config, error) : -1;
    if ((exists && (lock < 0 || !read_catalog(config->state_dir, &catalog, error))) ||
        !ownership_read(archive, 0, &found, error))
        return false;
    if (!found.catalog && has_jobs(config))
        return fail_without_archive(config, error);
    if (!found.catalog)
        printf("the archive %s is new\n", config->archive);
    if (!has_jobs(config))
        return remove_tree(config->state_dir, error);

    bool is_superseded = false;
    if (found.catalog != catalog &&
        !compare_jobs(config, archive, inventory, &is_superseded, error))
        return false;
    if (is_superseded) {
        printf("the job has gone on elsewhere, so what an earlier run left here is dropped\n");
        return remove_tree(config->state_dir, error);
    }
    /* A cluster's catalog lists nodes that are no longer there, so each run builds its own. */
    return (is_alone && found.catalog == catalog) || remove_catalog(config, error);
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

static bool perform_on_note(struct archive_handle *archive, const char *action, const char *note,
                            struct error *error)
{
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
static bool make_directory(const struct config *config, const struct archive *archive,
                           bool prepares, struct error *error)
{
    if (archive_is_url(archive->address) || access(archive->address, F_OK) == 0)
        return true;
    if (prepares && has_jobs(config))
        return fail_without_archive(config, error);
    return archive->backend->check_address(archive, error) &&
           (fs_make_path(archive->address, FS_PRIVATE_DIR) ||
            fail_errno(error, "cannot make the archive %s", archive->address));
}

bool for_run_perform(const struct config *config, const char *action, const char *note,
                     struct error *error)
{
    /* A note has a key in it. */
    umask(S_IRWXG | S_IRWXO);
    if (strcmp(action, "await-store") == 0) {
        scoped_fd lock = await_lock(config, error);
        return lock >= 0;
    }
    if (!*config->archive)
        return fail(error, ERROR_INVALID, "--for-run needs --archive");
    struct archive archive;
    struct archive_options options = config_archive_options(config);
    struct store no_store = {0};
    if (!archive_start(&archive, config->archive, &options, &no_store, error))
        return false;

    bool is_alone = strcmp(action, "prepare-alone") == 0;
    bool prepares = is_alone || strcmp(action, "prepare") == 0;
    struct task *task = memory_new(struct task);
    task->kind = TASK_ARCHIVE_INVENTORY;
    struct archive_handle *handle = make_directory(config, &archive, prepares, error)
                                        ? archive.backend->open(&archive, task, error)
                                        : NULL;
    bool done = handle && (prepares ? prepare_store(config, handle, task, is_alone, error)
                                    : perform_on_note(handle, action, note, error));
    if (handle)
        archive.backend->close(handle);
    task_free(task);
    archive_stop(&archive);
    return done;
}
