/* In rounds: each gives every node one order, and the next makes up for those that failed. */
#include "daemon/core/cluster/spread.h"

#include <inttypes.h>
#include <string.h>

#include "common/scope.h"
#include "daemon/core/checksum.h"
#include "daemon/core/cluster/durability.h"
#include "daemon/core/cluster/errand.h"
#include "daemon/core/cluster/placement.h"

struct spread {
    struct job job;
    Pb__CommitRecord *commit;
    struct numbers parts;
    bool *moved;
    spread_done *done;
    void *owner;

    Pb__CommitRecord plan; /* only its holdings: what each node was told to fetch in this round */
    size_t pending;
    struct nodes refusers;
    struct error refusal; /* the last */
    struct spread_result result;
};

static bool is_known_to_be_up(const struct core *core, uint64_t node)
{
    const struct peer *peer = roster_find(core, node);
    return node == core->settings.node || (peer && peer->heard && !peer->down);
}

/* A draining node deletes its copy on the strength of the others, so then we take no chances. */
struct nodes spread_sound_holders(const struct core *core, const struct copies *copies,
                                  uint32_t part)
{
    struct copies of_part = copies_of_part(copies, part);
    bool draining = false;
    for (size_t i = 0; i < of_part.count; i++)
        draining |= roster_mode(core, of_part.items[i].node) == PB__NODE_MODE__DRAINING;

    struct nodes holders = {0};
    for (size_t i = 0; i < of_part.count; i++) {
        uint64_t node = of_part.items[i].node;
        if (roster_mode(core, node) == PB__NODE_MODE__ACTIVE &&
            (draining ? is_known_to_be_up(core, node) : !roster_is_lost(core, node)))
            nodes_add(&holders, node);
    }
    return holders;
}

struct copies spread_drop_spares(const struct core *core, const struct copies *copies,
                                 uint32_t wanted)
{
    struct copies kept = {0};
    for (size_t i = 0; i < copies->count; i++) {
        const struct copy *copy = &copies->items[i];
        Pb__NodeMode mode = roster_mode(core, copy->node);
        SCOPED(nodes_clear) struct nodes sound = spread_sound_holders(core, copies, copy->part);
        /* A node that was forgotten by mistake may come back with the only copy. */
        size_t enough = mode == PB__NODE_MODE__GONE ? 1 : wanted;
        size_t others =
            roster_is_volatile(core, copy->node) ? sound.count : durability_count(core, &sound);
        if (mode == PB__NODE_MODE__ACTIVE || others < enough)
            copies_add(&kept, copy->node, &copy->part, 1);
    }
    return kept;
}

static void begin_round(struct core *core, struct spread *spread);

static void reported(struct core *core, void *owner, uint64_t node, const Pb__Report *report,
                     const struct error *error)
{
    (void)report;
    struct spread *spread = owner;
    const Pb__Holding *ordered = commit_holding(&spread->plan, node);
    if (error->code) {
        nodes_add(&spread->refusers, node);
        spread->refusal = *error;
    } else {
        copies_add(&spread->result.copies, node, ordered->parts, ordered->n_parts);
        spread->result.added += ordered->n_parts;
    }
    if (--spread->pending > 0)
        return;
    messages_free(spread->plan.holdings, spread->plan.n_holdings);
    copies_sort(&spread->result.copies);
    begin_round(core, spread);
}

/* Returns whether every part would then have enough. */
static bool plan_round(const struct core *core, const struct spread *spread, struct copies *plan)
{
    /* Damage at the source, or a daemon that is ending, would fail on every other node too. */
    bool hopeless = spread->refusal.code == ERROR_LOST || core->winding_down;
    uint32_t first_turn = (uint32_t)XXH3_64bits(spread->job.name, strlen(spread->job.name));
    bool enough = true;
    for (size_t i = 0; i < spread->parts.count; i++) {
        uint32_t part = spread->parts.items[i];
        SCOPED(nodes_clear)
        struct nodes holders = spread_sound_holders(core, &spread->result.copies, part);
        while (!hopeless) {
            uint64_t node = placement_next(core, first_turn + i, spread->commit->copies, &holders,
                                           &spread->refusers);
            if (!node)
                break;
            nodes_add(&holders, node);
            copies_add(plan, node, &part, 1);
        }
        enough &= holders.count >= spread->commit->copies;
    }
    return enough;
}

static void finish(struct core *core, struct spread *spread, bool enough)
{
    struct spread_result *result = &spread->result;
    const struct error *refusal = &spread->refusal;
    if (!enough && refusal->code)
        error_set(&result->shortfall,
                  refusal->code == ERROR_NO_SPACE ? ERROR_NO_SPACE : ERROR_UNAVAILABLE,
                  "cannot make %" PRIu32 " copies: %s", spread->commit->copies, refusal->text);
    else if (!enough)
        error_set(&result->shortfall, ERROR_UNAVAILABLE,
                  "cannot make %" PRIu32 " copies: too few nodes are up; see `epochctl nodes`",
                  spread->commit->copies);
    spread->done(core, spread->owner, result);

    copies_clear(&result->copies);
    nodes_clear(&result->asked);
    nodes_clear(&spread->refusers);
    numbers_clear(&spread->parts);
    message_free(spread->commit);
    free(spread);
}

static void begin_round(struct core *core, struct spread *spread)
{
    SCOPED(copies_clear) struct copies plan = {0};
    bool enough = plan_round(core, spread, &plan);
    if (plan.count == 0) {
        finish(core, spread, enough);
        return;
    }
    copies_put_in(&plan, &spread->plan);
    spread->pending = spread->plan.n_holdings;
    for (size_t i = 0; i < spread->plan.n_holdings; i++) {
        const Pb__Holding *wanted = spread->plan.holdings[i];
        Pb__Order order = MESSAGE(order, .kind = PB__ORDER__KIND__KEEP, .commit = spread->commit,
                                  .n_parts = wanted->n_parts, .parts = wanted->parts);
        nodes_add(&spread->result.asked, wanted->node);
        errand_send(
            core, wanted->node, &spread->job, PEER(ORDER, order, &order),
            &(struct errand_owner){.done = reported, .owner = spread, .moved = spread->moved});
    }
}

void spread_begin(struct core *core, const struct job *job, const Pb__CommitRecord *commit,
                  const struct numbers *parts, bool *moved, spread_done *done, void *owner)
{
    struct spread *spread = memory_new(struct spread);
    spread->job = *job;
    spread->commit = message_copy(commit);
    for (size_t i = 0; i < parts->count; i++)
        numbers_add(&spread->parts, parts->items[i]);
    spread->moved = moved;
    spread->done = done;
    spread->owner = owner;
    spread->result.copies = copies_of(commit);
    begin_round(core, spread);
}
