/*
 * An archive's epochd.store names the catalog that owns it, and a label tells it from that
 * catalog's other archives.
 *
 * A label is an empty file, named by a random number. Nodes that begin an archive at the same time
 * may each add one, and the catalog records any of them, so nothing here has to be exclusive.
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
#include "daemon/model/layout.h"
#include "daemon/model/task.h"
#include "proto/limits.h"

#define LABELS_DIRECTORY "epochd.labels"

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

bool ownership_read(struct archive_handle *handle, uint64_t wanted, struct archive_id *found,
                    struct error *error)
{
    *found = (struct archive_id){0};
    scoped_names labels = {0};
    if (!read_owner(handle, &found->catalog, error) ||
        (found->catalog &&
         !handle->archive->backend->list(handle, LABELS_DIRECTORY, LIMIT_NODES, &labels, error)))
        return false;
    for (size_t i = 0; i < labels.count; i++) {
        uint64_t label;
        if (text_to_number(labels.items[i], UINT64_MAX, &label) &&
            (!found->label || label == wanted))
            found->label = label;
    }
    return true;
}

bool ownership_claim(struct archive_handle *handle, struct task *task, struct archive_id found,
                     struct error *error)
{
    const struct archive_backend *backend = handle->archive->backend;
    scoped_memory char *identity =
        identity_format((struct identity){.catalog = task->claim.catalog});
    if (!archive_id_check_claim(task, found, error) ||
        (found.catalog != task->claim.catalog &&
         !backend->put(handle, IDENTITY_FILE, (struct blob){(uint8_t *)identity, strlen(identity)},
                       error)))
        return false;
    if (found.label)
        task->claim.label = found.label;
    scoped_memory char *path = memory_format(LABELS_DIRECTORY "/%" PRIu64, task->claim.label);
    return found.label || backend->put(handle, path, (struct blob){0}, error);
}
