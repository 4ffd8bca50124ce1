/*
 * Three kinds of empty file say whose an archive is, by their names alone:
 *
 *   epochd.labels/LABEL                             tells it from the catalog's other archives
 *   epochd.owners/GENERATION-CATALOG                the highest is the owner, else epochd.store's
 *   epochd.leases/NODE-CATALOG-SERIAL-DURATION-NAME that node was alive when it wrote this
 *
 * No file here is ever written twice, so nothing needs a lock or a conditional write. It takes only
 * a store whose listings show all writes that have ended. Of two catalogs that claim the archive at
 * once, each adds its lease and then lists the leases, so at least one sees the other and gives up.
 * Every task reads the owner first, which is what fences an old one.
 */
#include "daemon/archive/ownership.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "common/error.h"
#include "common/scope.h"
#include "common/text.h"
#include "daemon/archive/backend.h"
#include "daemon/base/memory.h"
#include "daemon/files/identity.h"
#include "daemon/io/fs.h"
#include "daemon/model/archive_owner.h"
#include "daemon/model/layout.h"
#include "daemon/model/task.h"
#include "proto/limits.h"

#define LABELS_DIRECTORY "epochd.labels"
#define OWNERS_DIRECTORY "epochd.owners"
#define LEASES_DIRECTORY "epochd.leases"

static bool check_is_unused(struct archive_handle *handle, struct error *error)
{
    scoped_names names = {0};
    if (!handle->archive->backend->list(handle, "", SIZE_MAX, &names, error))
        return false;
    for (size_t i = 0; i < names.count; i++)
        if (strcmp(names.items[i], LAYOUT_USERS) == 0 ||
            strcmp(names.items[i], LAYOUT_INDEXES) == 0)
            return identity_fail_missing(handle->archive->address, error);
    return true;
}

/* Gives 0 for a place that is no archive yet. */
static bool read_owner(struct archive_handle *handle, uint64_t *catalog, struct error *error)
{
    const char *address = handle->archive->address;
    struct blob contents;
    if (!handle->archive->backend->get(handle, IDENTITY_FILE, IDENTITY_BYTES, &contents, error))
        return false;
    if (!contents.data)
        return check_is_unused(handle, error);
    struct identity identity;
    bool parsed = identity_parse(contents, address, &identity, error);
    free(contents.data);
    if (!parsed)
        return false;
    if (identity.node)
        return fail(error, ERROR_INVALID, "the archive %s is a node's state directory", address);
    *catalog = identity.catalog;
    return *catalog || fail(error, ERROR_INVALID,
                            "%s/" IDENTITY_FILE " is damaged: it names no catalog", address);
}

/* Reads numbers with a hyphen after each but perhaps the last. Returns the rest, or NULL. */
static const char *read_numbers(const char *text, uint64_t *const *numbers)
{
    for (; *numbers; numbers++) {
        size_t length = strcspn(text, "-");
        scoped_memory char *digits = memory_format("%.*s", (int)length, text);
        if (!text_to_number(digits, UINT64_MAX, *numbers))
            return NULL;
        text += length + (text[length] == '-');
    }
    return text;
}

static bool read_takeovers(struct archive_handle *handle, struct archive_id *found,
                           struct error *error)
{
    scoped_names names = {0};
    if (!handle->archive->backend->list(handle, OWNERS_DIRECTORY, SIZE_MAX, &names, error))
        return false;
    for (size_t i = 0; i < names.count; i++) {
        uint64_t generation;
        uint64_t catalog;
        const char *rest =
            read_numbers(names.items[i], (uint64_t *[]){&generation, &catalog, NULL});
        if (rest && !*rest &&
            (generation != found->generation ? generation > found->generation
                                             : catalog > found->catalog)) {
            found->generation = generation;
            found->catalog = catalog;
        }
    }
    return true;
}

bool ownership_read(struct archive_handle *handle, uint64_t wanted, struct archive_id *found,
                    struct error *error)
{
    *found = (struct archive_id){0};
    scoped_names labels = {0};
    if (!read_owner(handle, &found->catalog, error) ||
        (found->catalog &&
         !handle->archive->backend->list(handle, LABELS_DIRECTORY, LIMIT_NODES, &labels, error)) ||
        (found->catalog && !read_takeovers(handle, found, error)))
        return false;
    for (size_t i = 0; i < labels.count; i++) {
        uint64_t label;
        if (text_to_number(labels.items[i], UINT64_MAX, &label) &&
            (!found->label || label == wanted))
            found->label = label;
    }
    return true;
}

/* The caller frees it. */
static char *lease_path(const struct archive_lease *lease)
{
    return memory_format(LEASES_DIRECTORY "/%" PRIu64 "-%" PRIu64 "-%" PRIu64 "-%" PRIu64 "-%s",
                         lease->node, lease->catalog, lease->serial, lease->duration_ms,
                         lease->node_name);
}

bool ownership_read_leases(struct archive_handle *handle, struct archive_leases *leases,
                           struct error *error)
{
    scoped_names names = {0};
    if (!handle->archive->backend->list(handle, LEASES_DIRECTORY, SIZE_MAX, &names, error))
        return false;
    for (size_t i = 0; i < names.count; i++) {
        struct archive_lease lease = {0};
        const char *name =
            read_numbers(names.items[i], (uint64_t *[]){&lease.node, &lease.catalog, &lease.serial,
                                                        &lease.duration_ms, NULL});
        if (!name || strlen(name) >= sizeof lease.node_name)
            continue;
        text_copy(lease.node_name, sizeof lease.node_name, name);
        archive_leases_add(leases, &lease);
    }
    return true;
}

static bool add_lease(struct archive_handle *handle, const struct archive_lease *lease,
                      struct error *error)
{
    scoped_memory char *path = lease_path(lease);
    return handle->archive->backend->put(handle, path, (struct blob){0}, error);
}

static bool remove_lease(struct archive_handle *handle, const struct archive_lease *lease,
                         struct error *error)
{
    scoped_memory char *path = lease_path(lease);
    return handle->archive->backend->remove(handle, path, error);
}

bool ownership_renew(struct archive_handle *handle, struct task *task, struct archive_id found,
                     struct error *error)
{
    const struct archive_lease *own = &task->ownership.own;
    const struct archive_leases *others = &task->ownership.others;
    bool done = !own->serial || (archive_id_check_use(task->archive, true, found, error) &&
                                 add_lease(handle, own, error));
    for (size_t i = 0; done && i < others->count; i++)
        done = remove_lease(handle, &others->items[i], error);
    return done;
}

static bool acquire(struct archive_handle *handle, const struct task *task, struct error *error)
{
    const struct archive_lease *own = &task->ownership.own;
    SCOPED(archive_leases_clear) struct archive_leases found = {0};
    if (add_lease(handle, own, error) && ownership_read_leases(handle, &found, error) &&
        archive_leases_check_claim(&found, &task->ownership.others, own->catalog, error))
        return true;
    remove_lease(handle, own, &(struct error){0});
    return false;
}

static bool write_owner(struct archive_handle *handle, struct archive_id last, uint64_t catalog,
                        struct error *error)
{
    const struct archive_backend *backend = handle->archive->backend;
    scoped_memory char *path =
        memory_format(OWNERS_DIRECTORY "/%" PRIu64 "-%" PRIu64, last.generation + 1, catalog);
    scoped_memory char *identity = identity_format((struct identity){.catalog = catalog});
    return (!last.catalog || backend->put(handle, path, (struct blob){0}, error)) &&
           backend->put(handle, IDENTITY_FILE, (struct blob){(uint8_t *)identity, strlen(identity)},
                        error);
}

/* Otherwise an owner that is soon gone would leave the next one to wait for them again. */
static void remove_expired(struct archive_handle *handle, const struct ownership_work *work)
{
    for (size_t i = 0; i < work->others.count; i++)
        if (work->others.items[i].catalog != work->own.catalog)
            remove_lease(handle, &work->others.items[i], &(struct error){0});
}

bool ownership_claim(struct archive_handle *handle, struct task *task, struct archive_id found,
                     struct error *error)
{
    struct archive_id *id = &task->ownership.id;
    uint64_t catalog = id->catalog;
    if (task->cancelled)
        return fail(error, ERROR_UNAVAILABLE, "the claim was cancelled");
    if (!archive_id_check_claim(task->archive, catalog, found, error) ||
        (found.catalog != catalog &&
         !(acquire(handle, task, error) && write_owner(handle, found, catalog, error))))
        return false;
    remove_expired(handle, &task->ownership);
    scoped_memory char *path = memory_format(LABELS_DIRECTORY "/%" PRIu64, id->label);
    return (found.label || handle->archive->backend->put(handle, path, (struct blob){0}, error)) &&
           ownership_read(handle, found.label ? found.label : id->label, id, error) &&
           (id->catalog == catalog ||
            fail(error, ERROR_UNAVAILABLE, "another cluster has just claimed the archive"));
}
