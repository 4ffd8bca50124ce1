#include "daemon/core/archive/lease_tracker.h"

#include <stdlib.h>
#include <string.h>

#include "common/scope.h"
#include "common/text.h"
#include "daemon/base/map.h"
#include "daemon/base/memory.h"
#include "daemon/core/state/state.h"
#include "daemon/model/archive_owner.h"
#include "daemon/model/membership.h"
#include "daemon/model/task.h"

enum {

    /* Enough that a rolling restart never leaves the archive without a lease. */
    HOLDERS = 3,
    /* Listings are one time-out apart, unless the store is stuck. */
    GAP_TIMEOUTS = 3,
    /* The longest failure-timeout gives this. A name with more is damaged. */
    LONGEST_LEASE_MS = ARCHIVE_LEASE_TIMEOUTS * 60 * 60 * 1000,
};

struct tracked {
    struct archive_lease lease;
    int64_t since_ms; /* when it was first seen */
};

struct lease_tracker {
    struct tracked *items;
    size_t count;
    int64_t listed_ms; /* when the last listing began, or 0 */
    bool has_gap;
    struct archive_lease last; /* that this node has written since */
    struct tracked renewed;    /* the last of another cluster's that was seen to appear */
    int64_t renewed_ms;        /* when, or 0 if all leases have been released since */
};

struct lease_tracker *lease_tracker_new(void)
{
    return memory_new(struct lease_tracker);
}

void lease_tracker_free(struct lease_tracker *tracker)
{
    free(tracker->items);
    free(tracker);
}

/* While the catalog is out of reach, the owner is still alive. */
static uint64_t own_catalog(const struct core *core)
{
    return core->membership->catalog ? core->membership->catalog : core->catalog;
}

/* A node of this cluster may have one from the catalog that it had before. */
static bool is_foreign(const struct core *core, const struct archive_lease *lease)
{
    return lease->catalog != own_catalog(core) && lease->node != core->settings.node &&
           !membership_find(core->membership, lease->node);
}

static int64_t duration_ms(const struct tracked *tracked)
{
    return tracked->lease.duration_ms < LONGEST_LEASE_MS ? (int64_t)tracked->lease.duration_ms
                                                         : LONGEST_LEASE_MS;
}

static bool has_run_out(const struct lease_tracker *tracker, const struct tracked *tracked)
{
    return tracker->listed_ms - tracked->since_ms >= duration_ms(tracked);
}

void lease_tracker_note_gap(struct core *core)
{
    core->archive_leases->has_gap = true;
}

void lease_tracker_update(struct core *core, const struct archive_leases *found, int64_t begun_ms,
                          bool is_ours)
{
    struct lease_tracker *tracker = core->archive_leases;
    /* An owner cannot renew while the store is away, so only time in which we saw it counts. */
    bool has_gap = tracker->has_gap || !tracker->listed_ms ||
                   core->now.steady_ms - tracker->listed_ms >=
                       GAP_TIMEOUTS * core->settings.failure_timeout_ms;
    if (has_run_out(tracker, &tracker->renewed))
        tracker->renewed = (struct tracked){0};
    else if (has_gap)
        tracker->renewed.since_ms = core->now.steady_ms;
    SCOPED(map_clear) struct map known = {0};
    for (size_t i = 0; i < tracker->count; i++)
        map_put_number(&known, tracker->items[i].lease.serial, &tracker->items[i]);
    struct tracked *items = memory_zeroed(found->count, sizeof *items);
    for (size_t i = 0; i < found->count; i++) {
        const struct tracked *old = map_get_number(&known, found->items[i].serial);
        items[i] = (struct tracked){found->items[i],
                                    old && !has_gap ? old->since_ms : core->now.steady_ms};
        if (!old && !has_gap && !is_ours && is_foreign(core, &items[i].lease)) {
            tracker->renewed = items[i];
            tracker->renewed_ms = core->now.steady_ms;
        }
    }
    if (!found->count)
        tracker->renewed_ms = 0;
    free(tracker->items);
    tracker->items = items;
    tracker->count = found->count;
    tracker->listed_ms = begun_ms;
    tracker->has_gap = false;
    tracker->last = (struct archive_lease){0};
}

enum owner_state lease_tracker_owner(const struct core *core, const char **node)
{
    const struct lease_tracker *tracker = core->archive_leases;
    const struct tracked *renewed = &tracker->renewed;
    /* An owner that was seen alive may only be restarting, even if it has released its leases. */
    if (renewed->lease.serial && !has_run_out(tracker, renewed) &&
        is_foreign(core, &renewed->lease)) {
        *node = renewed->lease.node_name;
        return tracker->renewed_ms &&
                       core->now.steady_ms - tracker->renewed_ms < duration_ms(renewed) / 2
                   ? OWNER_ALIVE
                   : OWNER_SILENT;
    }
    for (size_t i = 0; i < tracker->count; i++) {
        const struct tracked *tracked = &tracker->items[i];
        *node = tracked->lease.node_name;
        if (is_foreign(core, &tracked->lease) && !has_run_out(tracker, tracked))
            return OWNER_SILENT;
    }
    return OWNER_GONE;
}

static struct archive_lease new_lease(struct core *core)
{
    struct archive_lease lease = {
        core->settings.node, own_catalog(core), core_new_id(core),
        (uint64_t)(ARCHIVE_LEASE_TIMEOUTS * core->settings.failure_timeout_ms)};
    text_copy(lease.node_name, sizeof lease.node_name, core->settings.node_name);
    for (char *at = lease.node_name;
         *(at += strspn(at, "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789-._"));)
        *at = '_';
    return core->archive_leases->last = lease;
}

bool lease_tracker_plan_renewal(struct core *core, bool is_ours, struct ownership_work *work)
{
    const struct lease_tracker *tracker = core->archive_leases;
    size_t before_us = 0;
    for (size_t i = 0; i < tracker->count; i++) {
        const struct tracked *tracked = &tracker->items[i];
        const struct archive_lease *lease = &tracked->lease;
        if (lease->node == core->settings.node || (is_ours && has_run_out(tracker, tracked)))
            archive_leases_add(&work->others, lease);
        before_us += lease->catalog == own_catalog(core) && lease->node < core->settings.node &&
                     tracker->listed_ms - tracked->since_ms < duration_ms(tracked) / 3;
    }
    if (is_ours && before_us < HOLDERS)
        work->own = new_lease(core);
    return work->own.serial || work->others.count;
}

bool lease_tracker_plan_release(struct core *core, struct ownership_work *work)
{
    const struct lease_tracker *tracker = core->archive_leases;
    if (tracker->last.serial)
        archive_leases_add(&work->others, &tracker->last);
    return lease_tracker_plan_renewal(core, false, work);
}

void lease_tracker_plan_claim(struct core *core, struct ownership_work *work)
{
    const struct lease_tracker *tracker = core->archive_leases;
    for (size_t i = 0; i < tracker->count; i++)
        if (!is_foreign(core, &tracker->items[i].lease) || has_run_out(tracker, &tracker->items[i]))
            archive_leases_add(&work->others, &tracker->items[i].lease);
    work->own = new_lease(core);
    work->id = (struct archive_id){own_catalog(core), core_new_id(core)};
}
