/*
 * A store belongs to one catalog, and so does an archive. A node that meets another one writes its
 * reason into its own record there, and then no node starts or prunes a job until a rebuild.
 *
 * A new catalog cannot tell a new cluster from one whose catalog was wiped. So it opens only after
 * the failure time-out, by when every live node has registered, and once the archive has answered.
 */
#include "daemon/core/cluster/registration.h"

#include <stdlib.h>
#include <string.h>
#include <syslog.h>

#include "common/error.h"
#include "daemon/base/memory.h"
#include "daemon/core/archive/monitor.h"
#include "daemon/core/cluster/liveness.h"
#include "daemon/core/cluster/rpc.h"
#include "daemon/core/state/state.h"
#include "daemon/model/event.h"
#include "daemon/model/membership.h"
#include "daemon/model/message.h"
#include "daemon/model/query.h"
#include "daemon/model/settings.h"
#include "daemon/model/task.h"
#include "proto/limits.h"

/* Of the store to a catalog. */
struct binding {
    bool busy;
    int64_t retry_at_ms;
    struct error error;
};

struct registration {
    bool has_no_jobs, ready, failed;
    bool registered;    /* in this run */
    bool rebuilt;       /* by a rebuild, which our record does not show yet */
    bool needs_rebuild; /* that our record does not show yet */

    uint64_t seen_catalog;
    int64_t seen_since_ms;
    struct binding store;
};

struct registration *registration_new(void)
{
    struct registration *registration = memory_new(struct registration);
    registration->has_no_jobs = true;
    return registration;
}

void registration_note_job(struct core *core)
{
    core->registration->has_no_jobs = false;
}

void registration_announce_ready(struct core *core)
{
    if (!core->registration->ready)
        emit(core, (struct action){.kind = ACTION_READY});
    core->registration->ready = true;
}

static void bound(struct core *core, struct task *task)
{
    struct binding *binding = task->owner;
    if (task->error.code && !binding->error.code)
        emit_log(core, LOG_ERR, NULL, "%s", task->error.text);
    *binding = (struct binding){.error = task->error};
    if (task->error.code) {
        binding->retry_at_ms = core->now.steady_ms + IDLE_TICK_MS;
        registration_announce_ready(core);
    } else {
        core->catalog = task->bind.catalog;
    }
    core->due.membership_sync = true;
}

static void bind_to_catalog(struct core *core, struct binding *binding)
{
    if (binding->busy || core->now.steady_ms < binding->retry_at_ms)
        return;
    binding->busy = true;
    emit_task(core, TASK_BIND, NULL, bound, binding)->bind.catalog = core->membership->catalog;
}

#define FOREIGN_ARCHIVE "has an archive from another catalog"

/* Why this node itself distrusts the catalog, or "". */
static const char *own_rebuild_reason(const struct core *core)
{
    const struct registration *registration = core->registration;
    uint64_t catalog = core->membership->catalog;
    if (core->catalog != catalog && !registration->has_no_jobs)
        return "has jobs from another catalog";
    if (archive_is_foreign(core))
        return FOREIGN_ARCHIVE;
    return registration->needs_rebuild ? "knows of changes that the catalog has forgotten" : "";
}

static bool has_our_name(const struct core *core, const Pb__NodeRecord *other)
{
    const struct core_settings *own = &core->settings;
    return other->node != own->node && other->mode != PB__NODE_MODE__GONE &&
           (strcmp(other->name, own->node_name) == 0 ||
            (*own->address && strcmp(other->address, own->address) == 0));
}

/* A node of our name or address is one that we replace, unless it turns out to be alive. */
static bool may_replace_others(struct core *core)
{
    struct registration *registration = core->registration;
    bool may_replace = true;
    for (size_t i = 0; i < core->membership->count && !registration->failed; i++) {
        const struct peer *peer = core->membership->ring[i];
        const Pb__NodeRecord *other = peer->record;
        if (!has_our_name(core, other))
            continue;
        registration->failed = registration->registered || (peer->heard && !peer->down);
        if (registration->failed)
            emit(core, (struct action){.kind = ACTION_FAILED,
                                       .text = memory_format(
                                           "another epochd is node %s, at %s; give each node its "
                                           "own --node and --advertise",
                                           other->name, other->address)});
        if (!peer->down && strcmp(other->address, core->settings.address) != 0) {
            liveness_track(core, other->node);
            may_replace = false;
        }
    }
    return may_replace && !registration->failed;
}

/*
 * A node that claims nothing new need not race the others: whoever replaces it rewrites its record.
 * So a cluster that starts again takes one round of swaps, and not one for each node.
 */
static struct query *begin_registration(const struct core *core, const Pb__NodeRecord *record)
{
    const struct peer *self = membership_find(core->membership, record->node);
    bool is_as_before = self && self->record->mode != PB__NODE_MODE__GONE &&
                        strcmp(self->record->name, record->name) == 0 &&
                        strcmp(self->record->address, record->address) == 0;
    return is_as_before ? membership_change_node(core->membership, self)
                        : membership_change(core->membership);
}

/* A node that the membership has, or that replaces one, always finds room. */
static bool has_room(struct core *core)
{
    size_t others = 0;
    for (size_t i = 0; i < core->membership->count; i++) {
        const Pb__NodeRecord *other = core->membership->ring[i]->record;
        if (other->mode == PB__NODE_MODE__GONE)
            continue;
        if (other->node == core->settings.node || has_our_name(core, other))
            return true;
        others++;
    }
    if (others < LIMIT_NODES)
        return true;
    core->registration->failed = true;
    emit(core, (struct action){
                   .kind = ACTION_FAILED,
                   .text = memory_format("the cluster is at its limit of %d nodes; forget those "
                                         "that are gone with `epochctl drain NODE --forget`",
                                         LIMIT_NODES)});
    return false;
}

static struct query *register_node(struct core *core, const Pb__NodeRecord *record)
{
    if (!may_replace_others(core) || !has_room(core))
        return NULL;
    struct query *swap = begin_registration(core, record);
    membership_put(swap, record);
    for (size_t i = 0; i < core->membership->count; i++) {
        Pb__NodeRecord other = *core->membership->ring[i]->record;
        if (!has_our_name(core, &other))
            continue;
        other.mode = PB__NODE_MODE__GONE;
        membership_put(swap, &other);
    }
    return swap;
}

static bool is_registered_as(const Pb__NodeRecord *listed, const Pb__NodeRecord *wanted)
{
    return listed && listed->started_ms == wanted->started_ms && listed->mode == wanted->mode &&
           !*listed->rebuild_reason == !*wanted->rebuild_reason;
}

/* A reason stays in the record until a rebuild, whatever this node has forgotten since. */
static Pb__NodeRecord describe_node(const struct core *core, const Pb__NodeRecord *listed)
{
    const struct core_settings *own = &core->settings;
    const char *reason = own_rebuild_reason(core);
    if (!*reason && listed && !core->registration->rebuilt)
        reason = listed->rebuild_reason;
    bool draining = listed && listed->mode == PB__NODE_MODE__DRAINING;
    return (Pb__NodeRecord)MESSAGE(
        node_record, .format = RECORD_FORMAT, .node = own->node, .name = (char *)own->node_name,
        .address = (char *)own->address, .domain = (char *)own->domain,
        .mode = draining ? PB__NODE_MODE__DRAINING : PB__NODE_MODE__ACTIVE,
        .started_ms = core->started.unix_ms, .rebuild_reason = (char *)reason,
        .has_is_volatile = own->is_volatile, .is_volatile = own->is_volatile);
}

static bool awaits_archive(const struct core *core)
{
    return core->settings.has_archive && !archive_is_ready(core) && !archive_is_foreign(core);
}

static bool has_heard_all_nodes(const struct core *core)
{
    int64_t waited_ms = core->now.steady_ms - core->registration->seen_since_ms;
    return core->membership->open || !*core->settings.address ||
           waited_ms >= core->settings.failure_timeout_ms;
}

static bool check_no_rebuild_needed(const struct core *core, struct error *error)
{
    const char *name = core->settings.node_name;
    const char *reason = own_rebuild_reason(core);
    for (size_t i = 0; i < core->membership->count && !*reason; i++) {
        const Pb__NodeRecord *record = core->membership->ring[i]->record;
        name = record->name;
        reason = record->mode == PB__NODE_MODE__GONE ? "" : record->rebuild_reason;
    }
    const char *remedy = strcmp(reason, FOREIGN_ARCHIVE) == 0
                             ? "if that is another cluster's, unmount it first, or it will be "
                               "taken from that cluster; then run"
                             : "put the right catalog back, or run";
    return !*reason ||
           fail(error, ERROR_UNAVAILABLE,
                "the catalog cannot be trusted, since node %s %s; %s `epochctl rebuild`", name,
                reason, remedy);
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

struct query *registration_advance(struct core *core)
{
    struct registration *registration = core->registration;
    const struct membership *membership = core->membership;
    notice_catalog(core);
    if (!membership->catalog)
        return membership_create(core_new_id(core));
    if (core->catalog != membership->catalog && registration->has_no_jobs) {
        bind_to_catalog(core, &registration->store);
        return NULL;
    }

    const struct peer *self = membership_find(core->membership, core->settings.node);
    Pb__NodeRecord wanted = describe_node(core, self ? self->record : NULL);
    if (!is_registered_as(self ? self->record : NULL, &wanted))
        return register_node(core, &wanted);
    registration->registered = true;
    registration->rebuilt = false;
    registration->needs_rebuild = false;
    bool heard_all = has_heard_all_nodes(core);
    struct query *swap = archive_monitor_advance(
        core, heard_all && check_no_rebuild_needed(core, &(struct error){0}));
    if (swap)
        return swap;
    if (!membership->open && heard_all && !awaits_archive(core))
        return membership_open(membership);
    registration_announce_ready(core);
    core->due.request_retry = true;
    return NULL;
}

enum trust registration_check(const struct core *core, struct error *error)
{
    if (core->registration->registered)
        return TRUST_GIVEN;
    *error = core->membership->problem.code ? core->membership->problem
                                            : core->registration->store.error;
    if (!error->code)
        error_set(error, ERROR_UNAVAILABLE, "node %s has not entered the catalog yet",
                  core->settings.node_name);
    return TRUST_PENDING;
}

enum trust registration_trust(const struct core *core, struct error *error)
{
    if (registration_check(core, error) != TRUST_GIVEN)
        return TRUST_PENDING;
    if (!check_no_rebuild_needed(core, error))
        return TRUST_REFUSED;
    if (core->membership->open)
        return TRUST_GIVEN;
    struct error outage = {0};
    if (!archive_check(core, &outage) || (awaits_archive(core) && has_heard_all_nodes(core)))
        error_set(error, ERROR_UNAVAILABLE,
                  "the catalog is new, and the archive has not said whether it holds jobs%s%s",
                  outage.code ? ": " : "", outage.text);
    else
        error_set(error, ERROR_UNAVAILABLE, "the catalog is new, and waits to hear from all nodes");
    return TRUST_PENDING;
}

void registration_require_rebuild(struct core *core)
{
    core->registration->needs_rebuild = true;
    core->due.membership_sync = true;
}

static void adopted(struct core *core, struct task *task)
{
    struct registration *registration = core->registration;
    if (!task->error.code) {
        core->catalog = task->bind.catalog;
        registration->rebuilt = true;
        registration->needs_rebuild = false;
        archive_monitor_reset(core);
        core->due.membership_sync = true;
    }
    rpc_finish(core, *(struct rpc_caller *)task->owner, &task->error);
    free(task->owner);
}

void registration_adopt(struct core *core, struct rpc_caller caller, uint64_t catalog)
{
    emit_task(core, TASK_BIND, NULL, adopted, memory_copy(&caller, sizeof caller))->bind.catalog =
        catalog;
}
