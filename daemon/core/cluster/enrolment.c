/*
 * A store belongs to one catalog, and so does an archive. A node that meets another one writes its
 * doubt into its own record there, and then no node starts or prunes a job until a rebuild.
 *
 * A new catalog cannot tell a new cluster from one whose catalog was wiped. So it opens only after
 * the failure time-out, by when every live node has had its say, and once the archive has answered.
 */
#include "daemon/core/cluster/enrolment.h"

#include <string.h>

#include "daemon/core/cluster/archive_watch.h"
#include "daemon/core/cluster/roster.h"
#include "daemon/core/node/node.h"

/* Of the store to a catalog. */
struct binding {
    bool busy;
    int64_t retry_at_ms;
    struct error trouble;
};

struct enrolment {
    bool blank, ready, failed;
    bool registered; /* in this run */
    bool absolved;   /* by a rebuild, which our record does not show yet */
    bool doubts;     /* that our record does not show yet */

    uint64_t seen_catalog;
    int64_t seen_since_ms;
    struct binding store;
};

struct enrolment *enrolment_new(void)
{
    struct enrolment *enrolment = memory_new(struct enrolment);
    enrolment->blank = true;
    return enrolment;
}

void enrolment_note_job(struct core *core)
{
    core->enrolment->blank = false;
}

void enrolment_announce_ready(struct core *core)
{
    if (!core->enrolment->ready)
        emit(core, (struct action){.kind = ACTION_READY});
    core->enrolment->ready = true;
}

static void bound(struct core *core, struct task *task)
{
    struct binding *binding = task->owner;
    if (task->error.code && !binding->trouble.code)
        emit_log(core, LOG_ERR, NULL, "%s", task->error.text);
    *binding = (struct binding){.trouble = task->error};
    if (task->error.code) {
        binding->retry_at_ms = core->now.steady_ms + IDLE_TICK_MS;
        enrolment_announce_ready(core);
    } else {
        core->catalog = task->bind.catalog;
    }
    roster_advance(core);
}

static void bind_to_catalog(struct core *core, struct binding *binding)
{
    if (binding->busy || core->now.steady_ms < binding->retry_at_ms)
        return;
    binding->busy = true;
    emit_task(core, TASK_BIND, NULL, bound, binding)->bind.catalog = core->roster->catalog;
}

#define FOREIGN_ARCHIVE "has an archive from another catalog"

/* Why this node itself disbelieves the catalog, or "". */
static const char *own_doubt(const struct core *core)
{
    const struct enrolment *enrolment = core->enrolment;
    uint64_t catalog = core->roster->catalog;
    if (core->catalog != catalog && !enrolment->blank)
        return "has jobs from another catalog";
    if (archive_watch_is_foreign(core))
        return FOREIGN_ARCHIVE;
    return enrolment->doubts ? "knows of changes that the catalog has forgotten" : "";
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
    struct enrolment *enrolment = core->enrolment;
    bool outlived = true;
    for (size_t i = 0; i < core->roster->count && !enrolment->failed; i++) {
        const struct peer *peer = core->roster->ring[i];
        const Pb__NodeRecord *rival = peer->record;
        if (!is_rival(core, rival))
            continue;
        enrolment->failed = enrolment->registered || (peer->heard && !peer->down);
        if (enrolment->failed)
            emit(core, (struct action){.kind = ACTION_FAILED,
                                       .text = memory_format(
                                           "another epochd is node %s, at %s; give each node its "
                                           "own --node and --advertise",
                                           rival->name, rival->address)});
        if (!peer->down && strcmp(rival->address, core->settings.address) != 0) {
            roster_keep_in_touch(core, rival->node);
            outlived = false;
        }
    }
    return outlived && !enrolment->failed;
}

/*
 * A node that claims nothing new need not race the others: whoever replaces it rewrites its record.
 * So a cluster that starts again takes one round of swaps, and not one for each node.
 */
static struct query *begin_registration(const struct core *core, const Pb__NodeRecord *record)
{
    const struct peer *self = roster_find(core, record->node);
    bool is_as_before = self && self->record->mode != PB__NODE_MODE__GONE &&
                        strcmp(self->record->name, record->name) == 0 &&
                        strcmp(self->record->address, record->address) == 0;
    return is_as_before ? roster_change_node(core->roster, self) : roster_change(core->roster);
}

/* A node that the roster has, or that replaces one, always finds room. */
static bool finds_room(struct core *core)
{
    size_t others = 0;
    for (size_t i = 0; i < core->roster->count; i++) {
        const Pb__NodeRecord *other = core->roster->ring[i]->record;
        if (other->mode == PB__NODE_MODE__GONE)
            continue;
        if (other->node == core->settings.node || is_rival(core, other))
            return true;
        others++;
    }
    if (others < LIMIT_NODES)
        return true;
    core->enrolment->failed = true;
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
    roster_put(swap, record);
    for (size_t i = 0; i < core->roster->count; i++) {
        Pb__NodeRecord rival = *core->roster->ring[i]->record;
        if (!is_rival(core, &rival))
            continue;
        rival.mode = PB__NODE_MODE__GONE;
        roster_put(swap, &rival);
    }
    return swap;
}

static bool is_registered_as(const Pb__NodeRecord *listed, const Pb__NodeRecord *wanted)
{
    return listed && listed->started_ms == wanted->started_ms && listed->mode == wanted->mode &&
           !*listed->doubt == !*wanted->doubt;
}

/* A doubt stays in the record until a rebuild, whatever this node has forgotten since. */
static Pb__NodeRecord describe_node(const struct core *core, const Pb__NodeRecord *listed)
{
    const struct core_settings *own = &core->settings;
    const char *doubt = own_doubt(core);
    if (!*doubt && listed && !core->enrolment->absolved)
        doubt = listed->doubt;
    bool draining = listed && listed->mode == PB__NODE_MODE__DRAINING;
    return (Pb__NodeRecord)MESSAGE(
        node_record, .format = RECORD_FORMAT, .node = own->node, .name = (char *)own->node_name,
        .address = (char *)own->address, .domain = (char *)own->domain,
        .mode = draining ? PB__NODE_MODE__DRAINING : PB__NODE_MODE__ACTIVE,
        .started_ms = core->started.unix_ms, .doubt = (char *)doubt,
        .has_is_volatile = own->is_volatile, .is_volatile = own->is_volatile);
}

static bool awaits_archive(const struct core *core)
{
    return core->settings.has_archive && !archive_watch_is_ready(core) &&
           !archive_watch_is_foreign(core);
}

static bool has_heard_all_nodes(const struct core *core)
{
    int64_t waited_ms = core->now.steady_ms - core->enrolment->seen_since_ms;
    return core->roster->open || !*core->settings.address ||
           waited_ms >= core->settings.failure_timeout_ms;
}

static bool check_doubts(const struct core *core, struct error *error)
{
    const char *name = core->settings.node_name;
    const char *doubt = own_doubt(core);
    for (size_t i = 0; i < core->roster->count && !*doubt; i++) {
        const Pb__NodeRecord *record = core->roster->ring[i]->record;
        name = record->name;
        doubt = record->mode == PB__NODE_MODE__GONE ? "" : record->doubt;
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
    struct enrolment *enrolment = core->enrolment;
    if (enrolment->seen_catalog == core->roster->catalog)
        return;
    enrolment->seen_catalog = core->roster->catalog;
    enrolment->seen_since_ms = core->now.steady_ms;
    enrolment->registered = false;
    archive_watch_reset(core);
}

struct query *enrolment_advance(struct core *core)
{
    struct enrolment *enrolment = core->enrolment;
    const struct roster *roster = core->roster;
    notice_catalog(core);
    if (!roster->catalog)
        return roster_create(core_new_id(core));
    if (core->catalog != roster->catalog && enrolment->blank) {
        bind_to_catalog(core, &enrolment->store);
        return NULL;
    }

    const struct peer *self = roster_find(core, core->settings.node);
    Pb__NodeRecord wanted = describe_node(core, self ? self->record : NULL);
    if (!is_registered_as(self ? self->record : NULL, &wanted))
        return register_node(core, &wanted);
    enrolment->registered = true;
    enrolment->absolved = false;
    enrolment->doubts = false;
    bool heard_all = has_heard_all_nodes(core);
    struct query *swap =
        archive_watch_advance(core, heard_all && check_doubts(core, &(struct error){0}));
    if (swap)
        return swap;
    if (!roster->open && heard_all && !awaits_archive(core))
        return roster_open(roster);
    enrolment_announce_ready(core);
    node_retry_requests(core);
    return NULL;
}

enum trust enrolment_check(const struct core *core, struct error *error)
{
    if (core->enrolment->registered)
        return TRUST_GIVEN;
    *error = core->roster->trouble.code ? core->roster->trouble : core->enrolment->store.trouble;
    if (!error->code)
        error_set(error, ERROR_UNAVAILABLE, "node %s has not entered the catalog yet",
                  core->settings.node_name);
    return TRUST_PENDING;
}

enum trust enrolment_trust(const struct core *core, struct error *error)
{
    if (enrolment_check(core, error) != TRUST_GIVEN)
        return TRUST_PENDING;
    if (!check_doubts(core, error))
        return TRUST_REFUSED;
    if (core->roster->open)
        return TRUST_GIVEN;
    struct error outage = {0};
    if (!archive_watch_check(core, &outage) || (awaits_archive(core) && has_heard_all_nodes(core)))
        error_set(error, ERROR_UNAVAILABLE,
                  "the catalog is new, and the archive has not said whether it holds jobs%s%s",
                  outage.code ? ": " : "", outage.text);
    else
        error_set(error, ERROR_UNAVAILABLE, "the catalog is new, and waits to hear from all nodes");
    return TRUST_PENDING;
}

void enrolment_doubt(struct core *core)
{
    core->enrolment->doubts = true;
    roster_advance(core);
}

static void adopted(struct core *core, struct task *task)
{
    struct enrolment *enrolment = core->enrolment;
    if (!task->error.code) {
        core->catalog = task->bind.catalog;
        enrolment->absolved = true;
        enrolment->doubts = false;
        archive_watch_reset(core);
        roster_advance(core);
    }
    errand_finish(core, *(struct asker *)task->owner, &task->error);
    free(task->owner);
}

void enrolment_adopt(struct core *core, struct asker asker, uint64_t catalog)
{
    emit_task(core, TASK_BIND, NULL, adopted, memory_copy(&asker, sizeof asker))->bind.catalog =
        catalog;
}
