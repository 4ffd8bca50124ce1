/*
 * Only a node that has both the name and the address of another replaces it. With one of the two,
 * that may be a second machine by mistake, or an address that was handed out again. The absent node
 * then stays listed, so that its checkpoints are out of reach, and not lost.
 */
#include "daemon/core/cluster/name_clash.h"

#include <string.h>

#include "common/error.h"
#include "daemon/core/cluster/liveness.h"
#include "daemon/core/state/state.h"
#include "daemon/model/membership.h"
#include "daemon/model/message.h"
#include "daemon/model/settings.h"

bool name_clash_is_clone(const struct core *core, const Pb__NodeRecord *listed, bool has_registered)
{
    bool has_other_name = strcmp(listed->name, core->settings.node_name) != 0;
    bool has_other_address = strcmp(listed->address, core->settings.address) != 0;
    if (!has_other_name && !has_other_address)
        return false;
    /* Another has written over our record. The later of the two gives way. */
    if (has_registered && listed->started_ms != core->started.unix_ms)
        return listed->started_ms < core->started.unix_ms;
    if (has_registered)
        return strcmp(listed->name, core->settings.node_name) < 0 ||
               (!has_other_name && strcmp(listed->address, core->settings.address) < 0);
    /* Even if that one is down: it may have newer checkpoints, which would then count as lost. */
    return has_other_name && has_other_address && *listed->address;
}

bool name_clash_is_predecessor(const struct core *core, const Pb__NodeRecord *other)
{
    const struct core_settings *own = &core->settings;
    return other->node != own->node && other->mode != PB__NODE_MODE__GONE &&
           strcmp(other->name, own->node_name) == 0 && strcmp(other->address, own->address) == 0;
}

static bool shares_name_or_address(const struct core *core, const Pb__NodeRecord *other)
{
    const struct core_settings *own = &core->settings;
    return other->node != own->node && other->mode != PB__NODE_MODE__GONE &&
           (strcmp(other->name, own->node_name) == 0 ||
            (*own->address && strcmp(other->address, own->address) == 0));
}

enum name_clash name_clash_find(struct core *core, bool has_registered, struct error *error)
{
    enum name_clash clash = NAME_CLASH_NONE;
    for (size_t i = 0; i < core->membership->count; i++) {
        const struct peer *peer = core->membership->ring[i];
        const Pb__NodeRecord *other = peer->record;
        if (!shares_name_or_address(core, other))
            continue;
        bool is_predecessor = name_clash_is_predecessor(core, other);
        /* If we have registered, that one has replaced us. */
        if ((is_predecessor && has_registered) || (peer->heard && !peer->down)) {
            error_set(
                error, ERROR_INVALID,
                "another epochd is node %s, at %s; give each node its own --node and --advertise",
                other->name, other->address);
            return NAME_CLASH_FOUND;
        }
        if (!peer->down && !is_predecessor) {
            liveness_track(core, other->node);
            clash = NAME_CLASH_UNKNOWN;
        }
    }
    return clash;
}
