/*
 * Copies are made first and recorded second. One on a node that is merely down stays in the record,
 * so nothing is ever deleted on a suspicion; it goes with its checkpoint.
 */
#include "daemon/core/cluster/repair.h"

#include <inttypes.h>

#include "daemon/core/cluster/amend.h"
#include "daemon/core/cluster/placement.h"
#include "daemon/core/cluster/spread.h"
#include "proto/scope.h"

struct repair {
    struct shelf *shelf;
    Pb__CommitRecord *commit;
    struct copies made;
    bool changed;
};

static bool has_source(const struct core *core, const Pb__CommitRecord *commit,
                       struct copies of_part)
{
    for (size_t i = 0; i < of_part.count; i++)
        if (!roster_is_down(core, of_part.items[i].node))
            return true;
    return commit->archival == PB__ARCHIVAL__ARCHIVED && core->settings.has_archive;
}

static bool can_be_helped(const struct core *core, const Pb__CommitRecord *commit)
{
    if (commit->condition != PB__CONDITION__GOOD || commit->pruned)
        return false;
    SCOPED(copies_clear) struct copies copies = copies_of(commit);
    SCOPED(copies_clear) struct copies needed = spread_drop_spares(core, &copies, commit->copies);
    SCOPED(numbers_clear) struct numbers parts = commit_parts(commit);
    bool helpable = needed.count < copies.count;
    for (size_t i = 0; i < parts.count; i++) {
        if (!has_source(core, commit, copies_of_part(&copies, parts.items[i])))
            return false;
        SCOPED(nodes_clear)
        struct nodes holders = spread_sound_holders(core, &copies, parts.items[i]);
        if (!helpable && holders.count < commit->copies)
            helpable = placement_choose(core, 0, 0, &holders, &(struct nodes){0}) != 0;
    }
    return helpable;
}

bool repair_is_due(const struct core *core, const struct ledger *ledger)
{
    for (size_t i = 0; i < ledger->count; i++)
        if (can_be_helped(core, ledger->commits[i]))
            return true;
    return false;
}

static bool describe_holdings(struct core *core, void *owner, struct change *change)
{
    struct repair *repair = owner;
    const Pb__CommitRecord *commit = ledger_find(change->ledger, repair->commit->checkpoint->id);
    /*
     * Copies of one that has gone meanwhile are removed by their nodes' next patrol. If a node has
     * shed a copy, that may be one that we have made or counted on, and we start again.
     */
    repair->changed = !commit || commit->pruned || commit->sheddings != repair->commit->sheddings;
    if (repair->changed)
        return false;

    SCOPED(copies_clear) struct copies all = copies_of(commit);
    size_t recorded = all.count;
    for (size_t i = 0; i < repair->made.count; i++)
        copies_add(&all, repair->made.items[i].node, &repair->made.items[i].part, 1);
    copies_sort(&all);
    SCOPED(copies_clear) struct copies needed = spread_drop_spares(core, &all, commit->copies);
    repair->changed = all.count > recorded || needed.count < all.count;

    Pb__CommitRecord changed = *commit;
    copies_put_in(&needed, &changed);
    change_put(change, &changed);
    messages_free(changed.holdings, changed.n_holdings);
    /* Marks do not show holdings. */
    change->record.sequence = change->ledger->record->sequence;
    return repair->changed;
}

static void recorded(struct core *core, void *owner, const struct ledger *ledger,
                     const struct error *error)
{
    (void)error;
    struct repair *repair = owner;
    struct shelf *shelf = repair->shelf;
    if (ledger && repair->changed) {
        /* New holders have a mark to write, and draining ones have files to remove. */
        SCOPED(nodes_clear) struct nodes concerned = {0};
        nodes_add(&concerned, core->settings.node);
        for (size_t i = 0; i < repair->made.count; i++)
            nodes_add(&concerned, repair->made.items[i].node);
        shelf_nudge(core, &shelf->job, &concerned);
    }
    if (ledger && !repair->changed) {
        shelf->unrepairable = repair->commit->checkpoint->id;
        shelf_patrol_soon(core, &shelf->job);
    }
    shelf->repairing = false;
    copies_clear(&repair->made);
    message_free(repair->commit);
    free(repair);
}

static void spread(struct core *core, void *owner, const struct spread_result *result)
{
    static const struct amendment amendment = {describe_holdings, recorded};
    struct repair *repair = owner;
    const struct job *job = &repair->shelf->job;
    uint64_t id = repair->commit->checkpoint->id;
    core->counters.repaired_parts += result->added;
    if (result->added)
        emit_log(core, LOG_NOTICE, job, "made %zu new copies of parts of checkpoint %" PRIu64,
                 result->added, id);
    if (result->shortfall.code)
        emit_log(core, LOG_WARNING, job, "checkpoint %" PRIu64 ": %s", id, result->shortfall.text);
    for (size_t i = 0; i < result->copies.count; i++)
        copies_add(&repair->made, result->copies.items[i].node, &result->copies.items[i].part, 1);
    amend(core, job, &amendment, repair);
}

void repair_review(struct core *core, struct shelf *shelf, const struct ledger *ledger)
{
    for (size_t i = ledger->count; i-- > 0 && !shelf->repairing;) {
        const Pb__CommitRecord *commit = ledger->commits[i];
        if ((shelf->unrepairable && commit->checkpoint->id >= shelf->unrepairable) ||
            !can_be_helped(core, commit))
            continue;
        shelf->repairing = true;
        struct repair *repair = memory_new(struct repair);
        *repair = (struct repair){.shelf = shelf, .commit = message_copy(commit)};
        SCOPED(numbers_clear) struct numbers parts = commit_parts(commit);
        spread_begin(core, &shelf->job, commit, &parts, NULL, spread, repair);
    }
    if (!shelf->repairing)
        shelf->unrepairable = 0;
}
