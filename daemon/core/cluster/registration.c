/*
 * A store belongs to one catalog, and so does an archive. A node that meets another catalog says so
 * in its own record there, and then no node starts or prunes a job until a rebuild. A node that
 * comes from an unrelated cluster to a catalog that is in use is set apart, and stops only itself.
 *
 * A new catalog cannot tell a new cluster from one whose catalog was wiped. So it opens only after
 * the failure time-out, by when every live node has registered, and once the archive has answered.
 */
#include "daemon/core/cluster/registration.h"

#include <string.h>
#include <syslog.h>

#include "common/error.h"
#include "common/scope.h"
#include "common/text.h"
#include "daemon/base/memory.h"
#include "daemon/core/archive/monitor.h"
#include "daemon/core/cluster/known_nodes.h"
#include "daemon/core/cluster/name_clash.h"
#include "daemon/core/cluster/rpc.h"
#include "daemon/core/state/state.h"
#include "daemon/model/event.h"
#include "daemon/model/membership.h"
#include "daemon/model/message.h"
#include "daemon/model/query.h"
#include "daemon/model/settings.h"
#include "proto/limits.h"

struct registration {
    bool has_no_jobs, failed, is_clone;
    bool registered;    /* in this run */
    bool rebuilt;       /* which our record does not show yet */
    bool needs_rebuild; /* which our record does not show yet */
    uint64_t seen_catalog;
    int64_t seen_since_ms;
    char archive_reason[sizeof REASON_ARCHIVE + LIMIT_STATE_DIR_BYTES];

    /* Of the store to a catalog. */
    bool is_binding;
    int64_t bind_at_ms;
    struct error bind_error;
};

struct registration *registration_new(const struct core_settings *settings)
{
    struct registration *registration = memory_new(struct registration);
    registration->has_no_jobs = true;
    text_format(registration->archive_reason, sizeof registration->archive_reason,
                REASON_ARCHIVE "%s", settings->archive ? settings->archive : "");
    return registration;
}

void registration_note_job(struct core *core)
{
    core->registration->has_no_jobs = false;
}

void registration_announce_ready(struct core *core)
{
    if (!core->is_ready)
        emit(core, (struct action){.kind = ACTION_READY});
    core->is_ready = true;
}

static void bound(struct core *core, void *owner, const struct error *error)
{
    struct registration *registration = owner;
    if (error->code && !registration->bind_error.code)
        emit_log(core, LOG_ERR, NULL, "%s", error->text);
    registration->is_binding = false;
    registration->bind_error = *error;
    registration->bind_at_ms = error->code ? core->now.steady_ms + IDLE_TICK_MS : 0;
    if (error->code)
        registration_announce_ready(core);
}

static void bind_to_catalog(struct core *core)
{
    struct registration *registration = core->registration;
    if (registration->is_binding || core->now.steady_ms < registration->bind_at_ms)
        return;
    registration->is_binding = true;
    known_nodes_bind(core, core->membership->catalog, bound, registration);
}

static bool has_other_catalog(const struct core *core)
{
    return core->catalog != core->membership->catalog && !core->registration->has_no_jobs;
}

const char *registration_own_reason(const struct core *core)
{
    if (archive_needs_takeover(core))
        return core->registration->archive_reason;
    if (has_other_catalog(core))
        return REASON_OTHER_CATALOG;
    return core->registration->needs_rebuild ? REASON_FORGOTTEN : "";
}

/*
 * A reason stays in the record until a rebuild, whatever this node has forgotten since. That for
 * the archive also goes with a change of the setting, but not with the loss of the mount.
 */
static const char *reason_to_record(const struct core *core, const Pb__NodeRecord *listed)
{
    const char *own = registration_own_reason(core);
    const char *old = listed && !core->registration->rebuilt ? listed->rebuild_reason : "";
    if (strcmp(old, core->registration->archive_reason) == 0 && !archive_is_ready(core))
        return old;
    return *own || strcmp(old, REASON_FORGOTTEN) != 0 ? own : old;
}

static Pb__NodeRecord describe_node(const struct core *core, const Pb__NodeRecord *listed)
{
    const struct core_settings *own = &core->settings;
    const char *reason = reason_to_record(core, listed);
    bool draining = listed && listed->mode == PB__NODE_MODE__DRAINING;
    bool is_apart = has_other_catalog(core) && core->membership->open &&
                    !known_nodes_are_here(core) &&
                    !(listed && *listed->rebuild_reason && !listed->is_apart);
    const char *awaited = NULL;
    if (has_other_catalog(core) || strcmp(reason, REASON_FORGOTTEN) == 0)
        awaited = known_nodes_are_known(core) || core->membership->open
                      ? known_nodes_find_absent(core)
                      : AWAITS_OPERATOR;
    const struct error *failure = &core->auto_rebuild.error;
    return (Pb__NodeRecord)MESSAGE(
        node_record, .format = RECORD_FORMAT, .node = own->node, .name = (char *)own->node_name,
        .address = (char *)own->address, .domain = (char *)own->domain,
        .mode = draining ? PB__NODE_MODE__DRAINING : PB__NODE_MODE__ACTIVE,
        .started_ms = core->started.unix_ms, .rebuild_reason = (char *)reason,
        .has_is_volatile = own->is_volatile, .is_volatile = own->is_volatile,
        .release = (char *)own->release, .keys = (char *)own->keys,
        .has_hosts_catalog = own->serves_catalog, .hosts_catalog = own->serves_catalog,
        .awaited = (char *)awaited, .has_is_apart = is_apart, .is_apart = is_apart,
        .rebuild_error = *reason && failure->code ? (char *)failure->text : NULL);
}

static void give_up(struct core *core, const struct error *why)
{
    core->registration->failed = true;
    emit(core, (struct action){.kind = ACTION_FAILED, .text = memory_copy_text(why->text)});
}

/* A node that replaces another always finds room. */
static bool has_room(const struct core *core, struct error *error)
{
    size_t others = 0;
    for (size_t i = 0; i < core->membership->count; i++) {
        const Pb__NodeRecord *other = core->membership->ring[i]->record;
        if (name_clash_is_predecessor(core, other))
            return true;
        others += other->mode != PB__NODE_MODE__GONE;
    }
    return others < LIMIT_NODES || fail(error, ERROR_INVALID,
                                        "the cluster is at its limit of %d nodes; forget those "
                                        "that are gone with `epochctl drain NODE --forget`",
                                        LIMIT_NODES);
}

static bool may_enter(struct core *core)
{
    struct error error;
    enum name_clash clash = name_clash_find(core, core->registration->registered, &error);
    if (clash == NAME_CLASH_FOUND || !has_room(core, &error))
        give_up(core, &error);
    return clash == NAME_CLASH_NONE && !core->registration->failed;
}

/*
 * A node that claims nothing new need not race the others: whoever replaces it rewrites its record.
 * So a cluster that starts again takes one round of swaps, and not one for each node.
 */
static struct query *register_node(struct core *core, const struct peer *self,
                                   const Pb__NodeRecord *record)
{
    bool is_as_before = self && self->record->mode != PB__NODE_MODE__GONE &&
                        strcmp(self->record->name, record->name) == 0 &&
                        strcmp(self->record->address, record->address) == 0;
    if (!is_as_before && !may_enter(core))
        return NULL;
    struct query *swap = is_as_before ? membership_change_node(core->membership, self)
                                      : membership_change(core->membership);
    membership_put(swap, record);
    for (size_t i = 0; !is_as_before && i < core->membership->count; i++) {
        Pb__NodeRecord other = *core->membership->ring[i]->record;
        if (!name_clash_is_predecessor(core, &other))
            continue;
        other.mode = PB__NODE_MODE__GONE;
        membership_put(swap, &other);
    }
    return swap;
}

bool registration_has_heard_all(const struct core *core)
{
    int64_t waited_ms = core->now.steady_ms - core->registration->seen_since_ms;
    return core->membership->open || !*core->settings.address ||
           waited_ms >= core->settings.failure_timeout_ms;
}

bool registration_blocks_cluster(const Pb__NodeRecord *record)
{
    return *record->rebuild_reason && record->mode != PB__NODE_MODE__GONE && !record->is_apart;
}

static bool is_blocked(const struct core *core)
{
    for (size_t i = 0; i < core->membership->count; i++)
        if (registration_blocks_cluster(core->membership->ring[i]->record))
            return true;
    return false;
}

static void notice_catalog(struct core *core)
{
    struct registration *registration = core->registration;
    if (registration->seen_catalog == core->membership->catalog)
        return;
    registration->seen_catalog = core->membership->catalog;
    registration->seen_since_ms = core->now.steady_ms;
    registration->registered = false;
    archive_monitor_reset(core);
}

static bool stops_as_clone(struct core *core, const struct peer *self)
{
    struct registration *registration = core->registration;
    if (!registration->is_clone && self &&
        name_clash_is_clone(core, self->record, registration->registered)) {
        registration->is_clone = true;
        emit_log(core, LOG_WARNING, NULL,
                 "the state directory is a copy of that of node %s, or was moved from there; this "
                 "node takes a new identity",
                 self->record->name);
    }
    if (registration->is_clone)
        known_nodes_take_new_identity(core);
    return registration->is_clone;
}

/* What a node does once its own record is right. */
static struct query *set_up_catalog(struct core *core)
{
    const struct membership *membership = core->membership;
    bool may_open = registration_has_heard_all(core) && !is_blocked(core);
    if (core->catalog == membership->catalog)
        known_nodes_update(core);
    struct query *swap = archive_monitor_advance(core, may_open);
    if (swap)
        return swap;
    if (!membership->open && may_open && (!core->settings.archive || archive_is_ready(core)))
        return membership_open(membership);
    /* So that an archive with a wrong address or key is an error at start. */
    if (membership->has_archive || core->is_ready || archive_monitor_is_settled(core))
        registration_announce_ready(core);
    core->due.request_retry = true;
    return NULL;
}

struct query *registration_advance(struct core *core)
{
    struct registration *registration = core->registration;
    const struct membership *membership = core->membership;
    notice_catalog(core);
    if (!membership->catalog)
        return membership_create(core_new_id(core));
    const struct peer *self = membership_find(membership, core->settings.node);
    if (registration->failed || stops_as_clone(core, self))
        return NULL;
    if (core->catalog != membership->catalog && registration->has_no_jobs) {
        bind_to_catalog(core);
        return NULL;
    }
    Pb__NodeRecord wanted = describe_node(core, self ? self->record : NULL);
    if (!self || !message_equal(self->record, &wanted))
        return register_node(core, self, &wanted);
    registration->registered = true;
    registration->rebuilt = false;
    registration->needs_rebuild = false;
    return set_up_catalog(core);
}

bool registration_check(const struct core *core, struct error *error)
{
    if (core->registration->registered)
        return true;
    *error =
        core->membership->problem.code ? core->membership->problem : core->registration->bind_error;
    if (!error->code)
        error_set(error, ERROR_UNAVAILABLE, "node %s has not entered the catalog yet",
                  core->settings.node_name);
    return false;
}

bool registration_is_rebuilt(const struct core *core)
{
    return core->registration->rebuilt;
}

void registration_require_rebuild(struct core *core)
{
    core->registration->needs_rebuild = true;
    core->due.membership_sync = true;
}

static void adopted(struct core *core, void *owner, const struct error *error)
{
    scoped_memory struct rpc_caller *caller = owner;
    if (!error->code) {
        core->registration->rebuilt = true;
        core->registration->needs_rebuild = false;
        core->due.reconcile_all = true;
        archive_monitor_reset(core);
    }
    rpc_finish(core, *caller, error);
}

void registration_adopt(struct core *core, struct rpc_caller caller, uint64_t catalog)
{
    known_nodes_bind(core, catalog, adopted, memory_copy(&caller, sizeof caller));
}
