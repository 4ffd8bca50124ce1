#include "daemon/model/archive_owner.h"

#include <stdlib.h>

#include "common/error.h"
#include "daemon/base/memory.h"

void archive_leases_add(struct archive_leases *leases, const struct archive_lease *lease)
{
    array_append(leases->items, leases->count, *lease);
}

void archive_leases_clear(struct archive_leases *leases)
{
    free(leases->items);
    *leases = (struct archive_leases){0};
}

bool archive_id_check_use(struct archive_id wanted, bool only_reads, struct archive_id found,
                          struct error *error)
{
    if (!found.catalog)
        return fail(error, ERROR_UNAVAILABLE,
                    "the archive is empty; check its mount or its address");
    return (found.catalog == wanted.catalog && found.generation == wanted.generation &&
            (wanted.label ? found.label == wanted.label : only_reads)) ||
           fail(error, ERROR_UNAVAILABLE, "the archive is not the one that the catalog records");
}

/* Another node of the catalog may just have made the same claim. */
bool archive_id_check_claim(struct archive_id seen, uint64_t catalog, struct archive_id found,
                            struct error *error)
{
    bool is_as_seen = found.catalog == seen.catalog && found.generation == seen.generation;
    return ((is_as_seen || found.catalog == catalog) &&
            (!seen.label || found.label == seen.label)) ||
           fail(error, ERROR_UNAVAILABLE,
                "the archive has just changed its owner, or another has taken its place");
}

bool archive_leases_check_claim(const struct archive_leases *found,
                                const struct archive_leases *expired, uint64_t catalog,
                                struct error *error)
{
    for (size_t i = 0; i < found->count; i++) {
        const struct archive_lease *lease = &found->items[i];
        bool is_free = lease->catalog == catalog;
        for (size_t j = 0; j < expired->count && !is_free; j++)
            is_free = expired->items[j].serial == lease->serial;
        if (!is_free)
            return fail(error, ERROR_UNAVAILABLE,
                        "node %s of another cluster has a lease on the archive", lease->node_name);
    }
    return true;
}
