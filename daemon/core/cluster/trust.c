#include "daemon/core/cluster/trust.h"

#include <string.h>

#include "common/error.h"
#include "common/text.h"
#include "daemon/core/archive/lease_tracker.h"
#include "daemon/core/archive/monitor.h"
#include "daemon/core/cluster/registration.h"
#include "daemon/core/state/state.h"
#include "daemon/model/membership.h"
#include "daemon/model/message.h"

static const Pb__NodeRecord *own_record(const struct core *core)
{
    const struct peer *self = membership_find(core->membership, core->settings.node);
    return self ? self->record : NULL;
}

/* The node that is to rebuild: one that has the archive to take over, or else the first. */
static const Pb__NodeRecord *find_rebuilder(const struct core *core)
{
    const Pb__NodeRecord *first = NULL;
    for (size_t i = 0; i < core->membership->count; i++) {
        const Pb__NodeRecord *record = core->membership->ring[i]->record;
        if (!registration_blocks_cluster(record))
            continue;
        if (text_after(REASON_ARCHIVE, record->rebuild_reason))
            return record;
        first = first ? first : record;
    }
    const Pb__NodeRecord *own = own_record(core);
    return first || !own || !own->is_apart ? first : own;
}

/* A rebuild without them would take what they alone hold for lost. */
static bool has_all_nodes(const struct core *core, struct error *error)
{
    for (size_t i = 0; i < core->membership->count; i++) {
        const struct peer *peer = core->membership->ring[i];
        const Pb__NodeRecord *record = peer->record;
        if (record->mode == PB__NODE_MODE__GONE ||
            (record->is_apart && record->node != core->settings.node))
            continue;
        if (peer->down)
            return fail(error, ERROR_UNAVAILABLE,
                        "the rebuild waits for node %s; bring it back, or give it up with "
                        "`epochctl drain --forget`",
                        record->name);
        if (record->awaited && *record->awaited)
            return fail(error, ERROR_UNAVAILABLE,
                        "the rebuild waits for node %s, which the last catalog had; bring it back, "
                        "or go on without it with `epochctl rebuild`",
                        record->awaited);
        if (record->awaited)
            return fail(error, ERROR_UNAVAILABLE,
                        "node %s does not know which nodes the last catalog had; once all are up, "
                        "run `epochctl rebuild`",
                        record->name);
    }
    return true;
}

static enum trust describe_rebuild(const struct core *core, const Pb__NodeRecord *rebuilder,
                                   struct error *error)
{
    const char *reason = rebuilder ? rebuilder->rebuild_reason : registration_own_reason(core);
    const char *name = rebuilder ? rebuilder->name : core->settings.node_name;
    enum owner_state owner =
        archive_needs_takeover(core) ? archive_check_owner(core, error) : OWNER_GONE;
    if (owner != OWNER_GONE)
        return owner == OWNER_ALIVE ? TRUST_REFUSED : TRUST_PENDING;
    struct error state = {0};
    if (has_all_nodes(core, &state) && rebuilder && rebuilder->rebuild_error)
        error_set(&state, ERROR_UNAVAILABLE, "the rebuild has failed, and is tried again: %s",
                  rebuilder->rebuild_error);
    else if (!state.code && strcmp(name, core->settings.node_name) == 0 &&
             !archive_needs_takeover(core) && text_after(REASON_ARCHIVE, reason) &&
             archive_has_probed(core) && !archive_is_ready(core))
        error_set(&state, ERROR_UNAVAILABLE,
                  "that archive is out of reach now; bring it back, or go on without it with "
                  "`epochctl rebuild --new-archive`");
    bool is_apart = rebuilder && rebuilder->is_apart;
    error_set(error, ERROR_UNAVAILABLE, "%s, since node %s %s; %s",
              is_apart ? "this node is set apart from the cluster"
                       : "the catalog has to be rebuilt",
              name, reason, state.code ? state.text : "that is under way");
    if (!state.code)
        return TRUST_PENDING;
    return is_apart ? TRUST_REFUSED : TRUST_BLOCKED;
}

enum trust trust_check(const struct core *core, struct error *error)
{
    if (!registration_check(core, error))
        return TRUST_PENDING;
    const Pb__NodeRecord *rebuilder = find_rebuilder(core);
    if (rebuilder || *registration_own_reason(core))
        return describe_rebuild(core, rebuilder, error);
    if (core->membership->open)
        return TRUST_GIVEN;
    struct error outage = {0};
    if (!archive_check(core, &outage) ||
        (core->settings.archive && registration_has_heard_all(core)))
        error_set(error, ERROR_UNAVAILABLE,
                  "the catalog is new, and the archive has not said whether it holds jobs%s%s",
                  outage.code ? ": " : "", outage.text);
    else
        error_set(error, ERROR_UNAVAILABLE, "the catalog is new, and waits to hear from all nodes");
    return TRUST_PENDING;
}

bool trust_allows_rebuild(struct core *core)
{
    struct error ignored;
    if (!registration_check(core, &ignored) || !registration_has_heard_all(core) ||
        core->membership_sync.stale || core->membership_sync.busy)
        return false;
    const Pb__NodeRecord *rebuilder = find_rebuilder(core);
    if (rebuilder ? rebuilder->node != core->settings.node : !core->auto_rebuild.is_wanted)
        return false;
    if (!has_all_nodes(core, &ignored) || (core->settings.archive && !archive_has_probed(core)))
        return false;
    if (archive_needs_takeover(core))
        return archive_check_owner(core, &ignored) == OWNER_GONE;
    /* Only an operator takes over the archive of a cluster that this one has nothing to do with. */
    return !archive_is_foreign(core) &&
           !(rebuilder && (text_after(REASON_ARCHIVE, rebuilder->rebuild_reason) ||
                           registration_is_rebuilt(core)));
}
