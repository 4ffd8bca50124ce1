/*
 * A store belongs to one catalog, and so does an archive. A node that meets another one writes its
 * doubt into its own record there, and then no node starts or prunes a job until a rebuild.
 *
 * A new catalog cannot tell a new cluster from one whose catalog was wiped. So it opens only after
 * the failure time-out, by when every live node has had its say, and once the archive has answered.
 */
#include "daemon/core/cluster/registration.h"

#include <stdlib.h>
#include <string.h>

#include "daemon/base/memory.h"
#include "daemon/core/archive/monitor.h"
#include "daemon/core/cluster/membership.h"
#include "daemon/core/node.h"
#include "daemon/model/event.h"
#include "daemon/model/message.h"
#include "daemon/model/settings.h"
#include "daemon/model/task.h"

/* Of the store to a catalog. */
struct binding {
    bool busy;
    int64_t retry_at_ms;
    struct error trouble;
};

struct registration {
    bool blank, ready, failed;
    bool registered; /* in this run */
    bool absolved;   /* by a rebuild, which our record does not show yet */
    bool doubts;     /* that our record does not show yet */

    uint64_t seen_catalog;
    int64_t seen_since_ms;
    struct binding store;
};

struct registration *registration_new(void)
{
    struct registration *registration = memory_new(struct registration);
    registration->blank = true;
    return registration;
}

void registration_note_job(struct core *core)
{
    core->registration->blank = false;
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
    if (task->error.code && !binding->trouble.code)
        emit_log(core, LOG_ERR, NULL, "%s", task->error.text);
    *binding = (struct binding){.trouble = task->error};
    if (task->error.code) {
        binding->retry_at_ms = core->now.steady_ms + IDLE_TICK_MS;
        registration_announce_ready(core);
    } else {
        core->catalog = task->bind.catalog;
    }
    membership_advance(core);
}

static void bind_to_catalog(struct core *core, struct binding *binding)
{
    if (binding->busy || core->now.steady_ms < binding->retry_at_ms)
        return;
    binding->busy = true;
    emit_task(core, TASK_BIND, NULL, bound, binding)->bind.catalog = core->membership->catalog;
}

#define FOREIGN_ARCHIVE "has an archive from another catalog"

/* Why this node itself disbelieves the catalog, or "". */
static const char *own_doubt(const struct core *core)
{
    const struct registration *registration = core->registration;
    uint64_t catalog = core->membership->catalog;
    if (core->catalog != catalog && !registration->blank)
        return "has jobs from another catalog";
    if (archive_is_foreign(core))
        return FOREIGN_ARCHIVE;
    return registration->doubts ? "knows of changes that the catalog has forgotten" : "";
}

static bool is_rival(const struct core *core, const Pb__NodeRecord *other)
{
    const struct core_settings *own = &core->settings;
    return other->node != own->node && other->mode != PB__NODE_MODE__GONE &&
           (strcmp(other->name, own->node_name) == 0 ||
            (*own->address && strcmp(other->address, own->address) == 0));
}

/* A node of our name or address is one that we replace, unless it turns out to be alive. */
static bool has_outlived_rivals(struct core *core)
{
    struct registration *registration = core->registration;
    bool outlived = true;
    for (size_t i = 0; i < core->membership->count && !registration->failed; i++) {
        const struct peer *peer = core->membership->ring[i];
        const Pb__NodeRecord *rival = peer->record;
        if (!is_rival(core, rival))
            continue;
        registration->failed = registration->registered || (peer->heard && !peer->down);
        if (registration->failed)
            emit(core, (struct action){.kind = ACTION_FAILED,
                                       .text = memory_format(
                                           "another epochd is node %s, at %s; give each node its "
                                           "own --node and --advertise",
                                           rival->name, rival->address)});
        if (!peer->down && strcmp(rival->address, core->settings.address) != 0) {
            membership_keep_in_touch(core, rival->node);
            outlived = false;
        }
    }
    return outlived && !registration->failed;
}

/*
 * A node that claims nothing new need not race the others: whoever replaces it rewrites its record.
 * So a cluster that starts again takes one round of swaps, and not one for each node.
 */
static struct query *begin_registration(const struct core *core, const Pb__NodeRecord *record)
{
    const struct peer *self = membership_find(core, record->node);
    bool is_as_before = self && self->record->mode != PB__NODE_MODE__GONE &&
                        strcmp(self->record->name, record->name) == 0 &&
                        strcmp(self->record->address, record->address) == 0;
    return is_as_before ? membership_change_node(core->membership, self)
                        : membership_change(core->membership);
}

/* A node that the membership has, or that replaces one, always finds room. */
static bool finds_room(struct core *core)
{
    size_t others = 0;
    for (size_t i = 0; i < core->membership->count; i++) {
        const Pb__NodeRecord *other = core->membership->ring[i]->record;
        if (other->mode == PB__NODE_MODE__GONE)
            continue;
        if (other->node == core->settings.node || is_rival(core, other))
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
    if (!has_outlived_rivals(core) || !finds_room(core))
        return NULL;
    struct query *swap = begin_registration(core, record);
    membership_put(swap, record);
    for (size_t i = 0; i < core->membership->count; i++) {
        Pb__NodeRecord rival = *core->membership->ring[i]->record;
        if (!is_rival(core, &rival))
            continue;
        rival.mode = PB__NODE_MODE__GONE;
        membership_put(swap, &rival);
    }
    return swap;
}

static bool is_registered_as(const Pb__NodeRecord *listed, const Pb__NodeRecord *wanted)
{
    return listed && listed->started_ms == wanted->started_ms && listed->mode == wanted->mode &&
           !*listed->rebuild_reason == !*wanted->rebuild_reason;
}

/* A doubt stays in the record until a rebuild, whatever this node has forgotten since. */
static Pb__NodeRecord describe_node(const struct core *core, const Pb__NodeRecord *listed)
{
    const struct core_settings *own = &core->settings;
    const char *doubt = own_doubt(core);
    if (!*doubt && listed && !core->registration->absolved)
        doubt = listed->rebuild_reason;
    bool draining = listed && listed->mode == PB__NODE_MODE__DRAINING;
    return (Pb__NodeRecord)MESSAGE(
        node_record, .format = RECORD_FORMAT, .node = own->node, .name = (char *)own->node_name,
        .address = (char *)own->address, .domain = (char *)own->domain,
        .mode = draining ? PB__NODE_MODE__DRAINING : PB__NODE_MODE__ACTIVE,
        .started_ms = core->started.unix_ms, .rebuild_reason = (char *)doubt,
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

static bool check_doubts(const struct core *core, struct error *error)
{
    const char *name = core->settings.node_name;
    const char *doubt = own_doubt(core);
    for (size_t i = 0; i < core->membership->count && !*doubt; i++) {
        const Pb__NodeRecord *record = core->membership->ring[i]->record;
        name = record->name;
        doubt = record->mode == PB__NODE_MODE__GONE ? "" : record->rebuild_reason;
    }
    const char *remedy = strcmp(doubt, FOREIGN_ARCHIVE) == 0
                             ? "if that is another cluster's, unmount it first, or it will be "
                               "taken from that cluster; then run"
                             : "put the right catalog back, or run";
    return !*doubt || fail(error, ERROR_UNAVAILABLE,
                           "the catalog cannot be trusted, since node %s %s; %s `epochctl rebuild`",
                           name, doubt, remedy);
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
    if (core->catalog != membership->catalog && registration->blank) {
        bind_to_catalog(core, &registration->store);
        return NULL;
    }

    const struct peer *self = membership_find(core, core->settings.node);
    Pb__NodeRecord wanted = describe_node(core, self ? self->record : NULL);
    if (!is_registered_as(self ? self->record : NULL, &wanted))
        return register_node(core, &wanted);
    registration->registered = true;
    registration->absolved = false;
    registration->doubts = false;
    bool heard_all = has_heard_all_nodes(core);
    struct query *swap =
        archive_monitor_advance(core, heard_all && check_doubts(core, &(struct error){0}));
    if (swap)
        return swap;
    if (!membership->open && heard_all && !awaits_archive(core))
        return membership_open(membership);
    registration_announce_ready(core);
    node_retry_requests(core);
    return NULL;
}

enum trust registration_check(const struct core *core, struct error *error)
{
    if (core->registration->registered)
        return TRUST_GIVEN;
    *error = core->membership->trouble.code ? core->membership->trouble
                                            : core->registration->store.trouble;
    if (!error->code)
        error_set(error, ERROR_UNAVAILABLE, "node %s has not entered the catalog yet",
                  core->settings.node_name);
    return TRUST_PENDING;
}

enum trust registration_trust(const struct core *core, struct error *error)
{
    if (registration_check(core, error) != TRUST_GIVEN)
        return TRUST_PENDING;
    if (!check_doubts(core, error))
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

void registration_doubt(struct core *core)
{
    core->registration->doubts = true;
    membership_advance(core);
}

static void adopted(struct core *core, struct task *task)
{
    struct registration *registration = core->registration;
    if (!task->error.code) {
        core->catalog = task->bind.catalog;
        registration->absolved = true;
        registration->doubts = false;
        archive_monitor_reset(core);
        membership_advance(core);
    }
    rpc_finish(core, *(struct rpc_caller *)task->owner, &task->error);
    free(task->owner);
}

void registration_adopt(struct core *core, struct rpc_caller rpc_caller, uint64_t catalog)
{
    emit_task(core, TASK_BIND, NULL, adopted, memory_copy(&rpc_caller, sizeof rpc_caller))
        ->bind.catalog = catalog;
}
