#include "daemon/core/admin/drain.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "common/error.h"
#include "common/scope.h"
#include "daemon/base/list.h"
#include "daemon/base/memory.h"
#include "daemon/core/admin/census.h"
#include "daemon/core/admin/selection.h"
#include "daemon/core/cluster/durability.h"
#include "daemon/core/cluster/peers.h"
#include "daemon/core/cluster/rpc.h"
#include "daemon/core/state/state.h"
#include "daemon/core/worker/session.h"
#include "daemon/model/membership.h"
#include "daemon/model/message.h"
#include "daemon/model/query.h"

enum {
    /* With no checkpoint moved for this long, something stands in the way. */
    STALL_LIMIT_MS = 30 * 60 * 1000,
};

struct drain {
    struct list in_core;
    struct session *session;
    uint64_t node;
    Pb__NodeMode mode;
    bool busy, probed;
    uint64_t parts_left, most_parts;
    int64_t progressed_ms, counted_ms;
};

static void finish(struct core *core, struct drain *drain, const struct error *error)
{
    session_finish(core, drain->session, error);
    session_unref(core, drain->session);
    list_remove(&drain->in_core);
    free(drain);
}

static bool count_job(const struct drain *drain, const struct counted_job *job, size_t all,
                      size_t eligible, uint64_t *parts, struct error *error)
{
    if (job->problem)
        return fail(error, ERROR_UNAVAILABLE, "%s", job->problem);
    for (size_t i = 0; i < job->holder_count; i++) {
        const struct held_parts *held = &job->holders[i];
        if (held->node != drain->node)
            continue;
        *parts += held->good;
        if (held->most_copies > eligible)
            return fail(error, ERROR_UNAVAILABLE,
                        "job \"%s\" needs %" PRIu32 " copies, and the number of other nodes up is "
                        "%zu%s; the node keeps its copies, and is draining until --undo",
                        job->name, held->most_copies, eligible,
                        eligible < all ? ", without those that store in memory" : "");
    }
    return true;
}

/* Those that are left on the node. */
static uint64_t count_parts(const struct core *core, const struct drain *drain, struct error *error)
{
    const struct census *census = core->census;
    size_t all = peers_count_eligible(core);
    size_t eligible = peer_is_volatile(core, drain->node) ? all : durability_count_eligible(core);
    uint64_t parts = 0;
    if (!error->code && census->catalog != core->catalog)
        error_set(error, ERROR_UNAVAILABLE,
                  "the catalog was wiped or replaced, and has to be rebuilt");
    for (size_t i = 0; i < census->count && !error->code; i++)
        count_job(drain, &census->jobs[i], all, eligible, &parts, error);
    return parts;
}

static void counted(struct core *core, void *owner, const struct error *census_error)
{
    struct drain *drain = owner;
    struct error error = *census_error;
    uint64_t parts = count_parts(core, drain, &error);
    if (parts != drain->parts_left)
        drain->progressed_ms = core->now.steady_ms;
    if (!error.code && core->now.steady_ms - drain->progressed_ms >= STALL_LIMIT_MS)
        error_set(&error, ERROR_TIMEOUT,
                  "%" PRIu64 " parts are not moving; see the logs of the nodes that hold them",
                  parts);
    drain->parts_left = parts;
    drain->most_parts = parts > drain->most_parts ? parts : drain->most_parts;
    session_show_progress(core, drain->session, drain->most_parts - parts, drain->most_parts);
    drain->counted_ms = core->now.steady_ms;
    drain->busy = false;
    if (error.code || parts == 0)
        finish(core, drain, &error);
}

static void swapped(struct core *core, struct query *query)
{
    struct drain *drain = query->owner;
    drain->busy = false;
    if (query->error.code && query->error.code != ERROR_FENCED)
        finish(core, drain, &query->error);
}

static void probed(struct core *core, void *owner, uint64_t node, const Pb__RpcReply *reply,
                   const struct error *error)
{
    (void)error;
    struct drain *drain = owner;
    drain->busy = false;
    drain->probed = true;
    if (!reply)
        return;
    struct error refusal;
    error_set(&refusal, ERROR_BUSY, "node %s is up; drain it and stop it before forgetting it",
              peer_name(core, node));
    finish(core, drain, &refusal);
}

static void advance(struct core *core, struct drain *drain)
{
    const struct peer *peer = membership_find(core->membership, drain->node);
    drain->busy = true;
    if (drain->mode == PB__NODE_MODE__GONE && !drain->probed) {
        rpc_send(core, drain->node, NULL, PEER(PROBE, probe, EMPTY_MESSAGE),
                 &(struct rpc_handler){.done = probed, .owner = drain});
    } else if (peer_is_gone(core, drain->node) && drain->mode != PB__NODE_MODE__GONE) {
        struct error error;
        error_set(&error, ERROR_UNAVAILABLE, "node %s was replaced or forgotten meanwhile",
                  peer_name(core, drain->node));
        finish(core, drain, &error);
    } else if (peer && peer->record->mode != drain->mode && !drain->counted_ms) {
        Pb__NodeRecord record = *peer->record;
        record.mode = drain->mode;
        struct query *swap = membership_change(core->membership);
        membership_put(swap, &record);
        emit_query(core, swap, swapped, drain);
    } else if (peer_mode(core, drain->node) == PB__NODE_MODE__DRAINING) {
        census_take(core, &drain->session->progressed, counted, drain);
    } else {
        struct error error = {0};
        if (drain->mode == PB__NODE_MODE__DRAINING)
            error_set(&error, ERROR_UNAVAILABLE, "the drain was undone before it had finished");
        finish(core, drain, &error);
    }
}

/* Of two with one name, the older is the one to forget, and the newer the one that runs. */
static const struct peer *find_by_name(const struct core *core, const Pb__Drain *request)
{
    const struct peer *found = NULL;
    for (size_t i = 0; i < core->membership->count; i++) {
        const struct peer *peer = core->membership->ring[i];
        if (peer->record->mode == PB__NODE_MODE__GONE ||
            strcmp(peer->record->name, request->node) != 0)
            continue;
        bool is_older = found && (peer->down != found->down
                                      ? peer->down
                                      : peer->record->started_ms < found->record->started_ms);
        if (!found || is_older == (request->mode == PB__NODE_MODE__GONE))
            found = peer;
    }
    return found;
}

void drain_begin(struct core *core, struct session *session)
{
    if (!selection_require_administrator(core, session))
        return;
    const Pb__Drain *request = session->request->drain;
    const struct peer *peer = find_by_name(core, request);
    if (peer && peer->record->hosts_catalog && request->mode == PB__NODE_MODE__DRAINING) {
        scoped_memory char *warning = memory_format(
            "node %s hosts the catalog, which a drain does not move. While it is stopped, "
            "training goes on, but every join, save and restore in the cluster waits for it, and "
            "fails after its job's timeout",
            request->node);
        session_warn(core, session, warning);
    }
    if (peer) {
        struct drain *drain = memory_new(struct drain);
        *drain = (struct drain){.session = session_ref(session),
                                .node = peer->record->node,
                                .mode = request->mode,
                                .progressed_ms = core->now.steady_ms};
        list_append(&core->drains, &drain->in_core);
        advance(core, drain);
        return;
    }
    struct error error;
    error_set(&error, ERROR_INVALID,
              "there is no node \"%s\"; `epochctl nodes` shows those there are", request->node);
    session_finish(core, session, &error);
}

void drains_tick(struct core *core)
{
    list_each (struct drain, drain, &core->drains, in_core) {
        drain->session->progressed = true;
        if (!drain->busy && drain->session->state == SESSION_CLOSED)
            finish(core, drain, NULL);
        else if (!drain->busy && core->now.steady_ms - drain->counted_ms >= IDLE_TICK_MS)
            advance(core, drain);
    }
}
