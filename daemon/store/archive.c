/*
 * Telling an archive from whatever else is at its path. Its epochd.store names the catalog that
 * owns it, and a label tells it from that catalog's other archives. Each task checks both, through
 * the descriptor that it goes on to use, so a mount may come or go at any moment.
 *
 * A label is an empty file, named by a random number. Nodes that begin an archive at the same time
 * may each add one, and the catalog records any of them, so nothing here has to be exclusive.
 */
#include <inttypes.h>

#include "common/text.h"
#include "daemon/store/internal.h"
#include "daemon/io/mounts.h"

#define LABELS_DIRECTORY "epochd.labels"

/* `wanted` if the archive has that label, or else any that it has, or else 0. */
static bool read_label(const struct store *archive, uint64_t wanted, uint64_t *label,
                       struct error *error)
{
    scoped_fd labels = fs_open_dir(archive->fd, LABELS_DIRECTORY);
    scoped_names names = {0};
    if (!fs_list(labels, LIMIT_NODES, &names))
        return errno == ENOENT ||
               fail_errno(error, "cannot list %s/" LABELS_DIRECTORY, archive->path);
    for (size_t i = 0; i < names.count; i++) {
        uint64_t found;
        if (text_to_number(names.items[i], UINT64_MAX, &found) && (!*label || found == wanted))
            *label = found;
    }
    return true;
}

static bool write_label(const struct store *archive, uint64_t label, struct error *error)
{
    scoped_memory char *name = memory_format("%" PRIu64, label);
    scoped_fd labels = fs_ensure_dir(archive->fd, LABELS_DIRECTORY, FS_PUBLIC_DIR);
    return (fs_write_synced(labels, name, 0444, (struct blob){0}) && fsync(labels) == 0 &&
            fsync(archive->fd) == 0) ||
           fail_errno(error, "cannot write in %s/" LABELS_DIRECTORY, archive->path);
}

/* Opens whatever is there, and says what it is. Close it even on failure. */
static bool look(const struct store *store, uint64_t wanted_label, struct store *archive,
                 struct archive_id *found, struct error *error)
{
    *found = (struct archive_id){0};
    *archive = (struct store){.fd = -1, .lock_fd = -1, .node = store->node, .is_archive = true};
    /* Another node may ask for it. */
    if (!store->archive_path)
        return fail(error, ERROR_UNAVAILABLE, "this node has no --archive");
    archive->path = memory_copy_text(store->archive_path);
    archive->fd = open(archive->path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (archive->fd < 0)
        return fail_errno(error, "cannot open the archive %s", archive->path);
    return store_identify_archive(archive, &found->catalog, error) &&
           (!found->catalog || read_label(archive, wanted_label, &found->label, error));
}

/* A mount that is missing explains a failure best, and what lies beneath it is never labelled. */
static bool look_if_mounted(const struct store *store, uint64_t wanted_label, struct store *archive,
                            struct archive_id *found, struct error *error)
{
    bool opened = look(store, wanted_label, archive, found, error);
    return (found->label || !archive->path || mounts_check(archive->path, "the archive", error)) &&
           opened;
}

bool store_open_archive(const struct store *store, const struct task *task, struct store *archive,
                        struct error *error)
{
    struct archive_id found;
    return look(store, task->archive.label, archive, &found, error) &&
           archive_id_check_use(task, found, error);
}

bool store_probe_archive(const struct store *store, struct task *task, struct error *error)
{
    scoped_store archive;
    if (!look_if_mounted(store, task->archive.label, &archive, &task->probe.found, error))
        return false;
    task->probe.is_volatile = mounts_is_volatile(archive.fd);
    return true;
}

bool store_claim_archive(const struct store *store, struct task *task, struct error *error)
{
    scoped_store archive;
    struct archive_id found;
    if (!look_if_mounted(store, task->archive.label, &archive, &found, error) ||
        !archive_id_check_claim(task, found, error))
        return false;
    if (found.catalog != task->claim.catalog &&
        !store_write_identity(&archive, task->claim.catalog, error))
        return false;
    if (found.label)
        task->claim.label = found.label;
    return found.label || write_label(&archive, task->claim.label, error);
}
