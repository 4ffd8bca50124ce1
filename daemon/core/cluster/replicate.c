/* In rounds: each gives every node one request, and the next makes up for those that failed. */
#include "daemon/core/cluster/replicate.h"

#include <inttypes.h>
#include <stdlib.h>
#include <syslog.h>

#include "common/error.h"
#include "common/scope.h"
#include "daemon/base/list.h"
#include "daemon/base/memory.h"
#include "daemon/base/nodes.h"
#include "daemon/core/cluster/durability.h"
#include "daemon/core/cluster/liveness.h"
#include "daemon/core/cluster/peers.h"
#include "daemon/core/cluster/placement.h"
#include "daemon/core/cluster/rpc.h"
#include "daemon/core/state/fanout.h"
#include "daemon/core/state/state.h"
#include "daemon/model/copies.h"
#include "daemon/model/layout.h"
#include "daemon/model/membership.h"
#include "daemon/model/message.h"

enum {
    /* A tick to send a probe, and one for its answer. */
    PROBE_WAIT_MS = 2 * TICK_MS,
    /* A node that takes in less than this is given up for another: a fifteenth of 1 Gbit/s. */
    LEAST_BYTES_PER_MS = 8 * 1024,
    /* After this it gets another try, which may hold up one more save. */
    AVOIDED_MS = 10 * 60 * 1000,
};

struct replication {
    struct list link;
    struct job job;
    Pb__CommitRecord *commit;
    struct numbers parts;
    uint64_t bytes;
    bool is_strict;
    bool *progressed;
    replication_done *done;
    void *owner;

    Pb__CommitRecord plan; /* only its holdings: what each node was told to fetch in this round */
    struct fanout round;
    struct nodes refusers;
    struct error refusal;   /* the last */
    bool is_waiting;        /* for a node to come back */
    int64_t short_since_ms; /* 0 until it first finds too few nodes */
    struct replication_result result;
};

static bool is_known_to_be_up(const struct core *core, uint64_t node)
{
    const struct peer *peer = membership_find(core->membership, node);
    return node == core->settings.node || (peer && peer->heard && !peer->down);
}

/* A draining node deletes its copy on the strength of the others, so then we take no chances. */
struct nodes replicate_counted_holders(const struct core *core, const struct copies *copies,
                                       uint32_t part)
{
    struct copies of_part = copies_of_part(copies, part);
    bool draining = false;
    for (size_t i = 0; i < of_part.count; i++)
        draining |= peer_mode(core, of_part.items[i].node) == PB__NODE_MODE__DRAINING;

    struct nodes holders = {0};
    for (size_t i = 0; i < of_part.count; i++) {
        uint64_t node = of_part.items[i].node;
        if (peer_mode(core, node) == PB__NODE_MODE__ACTIVE &&
            (draining ? is_known_to_be_up(core, node) : !peer_is_lost(core, node)))
            nodes_add(&holders, node);
    }
    return holders;
}

struct copies replicate_drop_spares(const struct core *core, const struct copies *copies,
                                    uint32_t wanted)
{
    struct copies kept = {0};
    for (size_t i = 0; i < copies->count; i++) {
        const struct copy *copy = &copies->items[i];
        Pb__NodeMode mode = peer_mode(core, copy->node);
        SCOPED(nodes_clear)
        struct nodes sound = replicate_counted_holders(core, copies, copy->part);
        /* A node that was forgotten by mistake may come back with the only copy. */
        size_t enough = mode == PB__NODE_MODE__GONE ? 1 : wanted;
        size_t others =
            peer_is_volatile(core, copy->node) ? sound.count : durability_count(core, &sound);
        if (mode == PB__NODE_MODE__ACTIVE || others < enough)
            copies_add(&kept, copy->node, &copy->part, 1);
    }
    return kept;
}

static void begin_round(struct core *core, struct replication *replication);

static void replied(struct core *core, void *owner, uint64_t node, const Pb__RpcReply *reply,
                    const struct error *error)
{
    (void)reply;
    struct replication *replication = owner;
    const Pb__Holding *requested = commit_holding(&replication->plan, node);
    if (error->code) {
        nodes_add(&replication->refusers, node);
        replication->refusal = *error;
    } else {
        copies_add(&replication->result.copies, node, requested->parts, requested->n_parts);
        replication->result.added += requested->n_parts;
    }
    fanout_finish(core, &replication->round, NULL);
}

static void round_ended(struct core *core, void *owner, const struct error *error)
{
    (void)error;
    struct replication *replication = owner;
    messages_free(replication->plan.holdings, replication->plan.n_holdings);
    copies_sort(&replication->result.copies);
    begin_round(core, replication);
}

/* Whether each of the node's parts could go to another, which is not known to be slow. */
static bool has_substitute(const struct core *core, const struct replication *replication,
                           uint64_t node)
{
    const Pb__Holding *requested = commit_holding(&replication->plan, node);
    SCOPED(copies_clear) struct copies planned = copies_of(&replication->plan);
    for (size_t i = 0; i < requested->n_parts; i++) {
        uint32_t part = requested->parts[i];
        SCOPED(nodes_clear) struct nodes taken = {0};
        struct copies of_part = copies_of_part(&planned, part);
        for (size_t j = 0; j < of_part.count; j++)
            nodes_add(&taken, of_part.items[j].node);
        for (size_t j = 0; j < replication->result.copies.count; j++)
            if (replication->result.copies.items[j].part == part)
                nodes_add(&taken, replication->result.copies.items[j].node);
        const struct peer *other =
            membership_find(core->membership, placement_choose(core, core->settings.node, 0, &taken,
                                                               &replication->refusers));
        if (!other || peer_is_slow(core, other) ||
            (other->record->is_volatile && !peer_is_volatile(core, node)))
            return false;
    }
    return true;
}

/* A node that is only slow is waited for if it is the last one, and a stuck one for a while. */
static bool is_late(struct core *core, void *owner, uint64_t node, int64_t waited_ms,
                    int64_t silent_ms)
{
    const struct replication *replication = owner;
    struct peer *peer = membership_find(core->membership, node);
    int64_t timeout_ms = core->settings.failure_timeout_ms;
    /* A little longer than a dead link takes to end, which is the better explanation. */
    int64_t grace_ms = timeout_ms + timeout_ms / 2;
    bool is_slow = silent_ms >= grace_ms ||
                   waited_ms >= grace_ms + (int64_t)(replication->bytes / LEAST_BYTES_PER_MS);
    if (!peer || !is_slow || core->disk_problem.code || !has_substitute(core, replication, node))
        return false;
    if (!peer_is_slow(core, peer))
        emit_log(core, LOG_WARNING, NULL,
                 "node %s is too slow to take copies, and is avoided for %d min; check its disk",
                 peer->record->name, AVOIDED_MS / 60000);
    peer->slow_until_ms = core->now.steady_ms + AVOIDED_MS;
    return true;
}

/* Returns whether every part would then have enough. */
static bool plan_round(const struct core *core, const struct replication *replication,
                       struct copies *plan)
{
    /* Damage at the source, or a daemon that is ending, would fail on every other node too. */
    bool hopeless = replication->refusal.code == ERROR_LOST || core->winding_down;
    bool enough = true;
    for (size_t i = 0; i < replication->parts.count; i++) {
        uint32_t part = replication->parts.items[i];
        uint64_t turn = placement_turn(&replication->job, i, replication->bytes);
        SCOPED(nodes_clear)
        struct nodes holders = replicate_counted_holders(core, &replication->result.copies, part);
        while (!hopeless) {
            uint64_t node = placement_next(core, turn, replication->commit->copies, &holders,
                                           &replication->refusers);
            if (!node)
                break;
            nodes_add(&holders, node);
            copies_add(plan, node, &part, 1);
        }
        enough &= holders.count >= replication->commit->copies;
    }
    return enough;
}

static void finish(struct core *core, struct replication *replication, bool enough)
{
    struct replication_result *result = &replication->result;
    const struct error *refusal = &replication->refusal;
    if (!enough && refusal->code)
        error_set(&result->shortfall,
                  refusal->code == ERROR_NO_SPACE ? ERROR_NO_SPACE : ERROR_UNAVAILABLE,
                  "cannot make %" PRIu32 " copies: %s", replication->commit->copies, refusal->text);
    else if (!enough)
        error_set(&result->shortfall, ERROR_UNAVAILABLE,
                  "cannot make %" PRIu32 " copies: too few nodes are up; see `epochctl nodes`",
                  replication->commit->copies);
    list_remove(&replication->link);
    replication->done(core, replication->owner, result);

    copies_clear(&result->copies);
    nodes_clear(&result->asked);
    nodes_clear(&replication->refusers);
    numbers_clear(&replication->parts);
    message_free(replication->commit);
    free(replication);
}

/* One that is only being restarted is back within the time-out. Any other just gets a probe. */
static bool may_get_a_node_back(const struct core *core, int64_t waited_ms)
{
    const struct peer *peer = peer_find_last_down(core);
    return peer && (waited_ms < PROBE_WAIT_MS ||
                    core->now.steady_ms - peer->down_since_ms < core->settings.failure_timeout_ms);
}

/* A wait in vain holds up each queued save in turn, and with them the next launch. */
static bool should_wait(const struct core *core, struct replication *replication)
{
    if (!replication->short_since_ms)
        replication->short_since_ms = core->now.steady_ms;
    int64_t waited_ms = core->now.steady_ms - replication->short_since_ms;
    bool may_pass = !replication->refusal.code || replication->refusal.code == ERROR_UNAVAILABLE;
    return replication->is_strict && may_pass && !core->stop_asked_ms &&
           waited_ms < core->settings.failure_timeout_ms &&
           (replication->refusers.count || may_get_a_node_back(core, waited_ms));
}

static void begin_round(struct core *core, struct replication *replication)
{
    SCOPED(copies_clear) struct copies plan = {0};
    bool enough = plan_round(core, replication, &plan);
    replication->is_waiting = plan.count == 0 && !enough && should_wait(core, replication);
    if (replication->is_waiting)
        return;
    if (plan.count == 0) {
        finish(core, replication, enough);
        return;
    }
    copies_put_in(&plan, &replication->plan);
    fanout_begin(&replication->round, round_ended, replication);
    for (size_t i = 0; i < replication->plan.n_holdings; i++) {
        const Pb__Holding *wanted = replication->plan.holdings[i];
        Pb__ReplicaRequest request = MESSAGE(
            replica_request, .kind = PB__REPLICA_REQUEST__KIND__STORE,
            .commit = replication->commit, .n_parts = wanted->n_parts, .parts = wanted->parts);
        nodes_add(&replication->result.asked, wanted->node);
        fanout_add(&replication->round);
        liveness_track(core, wanted->node);
        rpc_send(core, wanted->node, &replication->job,
                 PEER(REPLICA_REQUEST, replica_request, &request),
                 &(struct rpc_handler){.done = replied,
                                       .is_late = is_late,
                                       .owner = replication,
                                       .progressed = replication->progressed});
    }
    fanout_finish(core, &replication->round, NULL);
}

void replicate_begin(struct core *core, const struct job *job, const Pb__CommitRecord *commit,
                     const struct numbers *parts, uint64_t bytes, bool is_strict, bool *progressed,
                     replication_done *done, void *owner)
{
    struct replication *replication = memory_new(struct replication);
    replication->job = *job;
    replication->commit = message_copy(commit);
    replication->bytes = bytes;
    replication->is_strict = is_strict;
    for (size_t i = 0; i < parts->count; i++)
        numbers_add(&replication->parts, parts->items[i]);
    replication->progressed = progressed;
    replication->done = done;
    replication->owner = owner;
    replication->result.copies = copies_of(commit);
    list_append(&core->replications, &replication->link);
    begin_round(core, replication);
}

void replications_tick(struct core *core)
{
    list_each (struct replication, replication, &core->replications, link) {
        if (!replication->is_waiting)
            continue;
        liveness_probe_lost(core);
        nodes_clear(&replication->refusers);
        begin_round(core, replication);
    }
}
