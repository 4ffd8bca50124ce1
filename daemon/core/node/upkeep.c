/*
 * Each node looks after its own copies. The job as a whole is looked after by its keeper: its last
 * coordinator, or failing that the first of its holders that is up. Nodes that disagree on who that
 * is only do some work twice.
 */
#include "daemon/core/node/upkeep.h"

#include "common/scope.h"
#include "daemon/core/cluster/amend.h"
#include "daemon/core/cluster/archive.h"
#include "daemon/core/cluster/orphans.h"
#include "daemon/core/cluster/repair.h"
#include "daemon/core/cluster/roster.h"
#include "daemon/core/coordinator/coordinator.h"
#include "daemon/core/copies.h"
#include "daemon/core/node/damage.h"
#include "daemon/core/node/expiry.h"
#include "daemon/core/node/final_states.h"
#include "daemon/core/node/hold.h"
#include "daemon/core/node/scrub.h"
#include "daemon/core/node/tidy.h"
#include "daemon/core/summary.h"

/*
 * A repair may be about to list the copy, and to give up another for it. So the removal waits for a
 * swap that makes that repair start again. An order to keep the copy, meanwhile, calls it off.
 */
struct shedding {
    struct shelf *shelf;
    struct hold *hold;
    bool announced;
};

static bool describe_shedding(struct core *core, void *owner, struct change *change)
{
    struct shedding *shedding = owner;
    const Pb__CommitRecord *commit =
        ledger_find(change->ledger, shedding->hold->commit->checkpoint->id);
    shedding->announced = commit && !commit_holding(commit, core->settings.node);
    if (!shedding->announced)
        return false;
    Pb__CommitRecord changed = *commit;
    changed.has_sheddings = true;
    changed.sheddings++;
    change_put(change, &changed);
    /* Marks do not show it. */
    change->record.sequence = change->ledger->record->sequence;
    return true;
}

static void shedding_recorded(struct core *core, void *owner, const struct ledger *ledger,
                              const struct error *error)
{
    (void)error;
    scoped_memory struct shedding *shedding = owner;
    if (!ledger || !shedding->announced)
        hold_reprieve(core, shedding->hold);
    shedding->shelf->shedding = false;
    if (ledger)
        shelf_patrol_soon(core, &shedding->hold->job);
    hold_unref(core, shedding->hold);
}

static void shed(struct core *core, struct shelf *shelf, const Pb__CommitRecord *commit)
{
    static const struct amendment amendment = {describe_shedding, shedding_recorded};
    struct hold *hold = hold_new(core, &shelf->job, commit);
    /* One that is being read is left for a later patrol. */
    if (!hold_is_alone(core, hold)) {
        hold_unref(core, hold);
        return;
    }
    hold->doomed = shelf->shedding = true;
    struct shedding shedding = {shelf, hold, false};
    amend(core, &shelf->job, &amendment, memory_copy(&shedding, sizeof shedding));
}

static void review_own_copy(struct core *core, struct shelf *shelf, const Pb__CommitRecord *commit)
{
    struct checkpoint_ref ref = checkpoint_ref_of(commit->checkpoint);
    const struct found_checkpoint *found = survey_find(&shelf->survey, ref);
    const Pb__Holding *own = commit_holding(commit, core->settings.node);
    if (!own && found && !commit->pruned && !shelf->shedding &&
        roster_mode(core, core->settings.node) == PB__NODE_MODE__DRAINING)
        shed(core, shelf, commit);

    const struct numbers *present = found ? &found->parts : &(struct numbers){0};
    SCOPED(numbers_clear) struct numbers missing = {0};
    for (size_t i = 0; own && i < own->n_parts; i++)
        if (!numbers_sorted_contain(present->items, present->count, own->parts[i]))
            numbers_add(&missing, own->parts[i]);
    if (missing.count && commit->condition == PB__CONDITION__GOOD)
        hold_mend(core, &shelf->job, commit, missing.items, missing.count);
}

static bool has_ended(struct core *core, const struct job *job, const Pb__JobRecord *record)
{
    return record->coordinator == core->settings.node && !record->closed &&
           !coordinator_is_active(core, job);
}

static bool describe_closing(struct core *core, void *job, struct change *change)
{
    change->record.closed = true;
    return has_ended(core, job, change->ledger->record);
}

static void closed(struct core *core, void *job, const struct ledger *ledger,
                   const struct error *error)
{
    (void)error;
    if (ledger) {
        SCOPED(nodes_clear) struct nodes concerned = {0};
        nodes_add(&concerned, core->settings.node);
        ledger_add_holders(ledger, &concerned);
        shelf_nudge(core, job, &concerned);
    }
    free(job);
}

/* A commit may still be on its way to the catalog, so only a swap can rule it out. */
static void close_ended_attempt(struct core *core, const struct shelf *shelf,
                                const Pb__JobRecord *record)
{
    static const struct amendment closing = {describe_closing, closed};
    bool unfinished = false;
    for (size_t i = 0; i < shelf->survey.count; i++)
        unfinished |= tidy_may_yet_commit(record, shelf->survey.found[i].ref);
    if (unfinished && has_ended(core, &shelf->job, record))
        amend(core, &shelf->job, &closing, memory_copy(&shelf->job, sizeof shelf->job));
}

static uint64_t find_keeper(struct core *core, const struct ledger *ledger)
{
    SCOPED(nodes_clear) struct nodes line = {0};
    if (ledger->record->coordinator)
        nodes_add(&line, ledger->record->coordinator);
    ledger_add_holders(ledger, &line);
    size_t place = 0;
    for (; place < line.count; place++) {
        roster_keep_in_touch(core, line.items[place]);
        if (!roster_is_down(core, line.items[place]))
            break;
    }
    /* With nobody in line, whoever knows of the job can still see to the archive. */
    if (place < line.count && line.items[place] != core->settings.node)
        return line.items[place];
    for (; place < line.count; place++)
        roster_keep_in_touch(core, line.items[place]);
    return core->settings.node;
}

bool upkeep_review(struct core *core, struct shelf *shelf, const struct ledger *ledger)
{
    if (core->stopping)
        return true;
    for (size_t i = 0; i < ledger->count; i++)
        review_own_copy(core, shelf, ledger->commits[i]);
    close_ended_attempt(core, shelf, ledger->record);
    scrub_review(core, shelf, ledger);

    summary_clear(&shelf->summary);
    uint64_t keeper = find_keeper(core, ledger);
    final_states_review(core, &shelf->job, ledger, keeper == core->settings.node);
    if (keeper == core->settings.node) {
        shelf->summary = summary_of(ledger);
        expiry_review(core, shelf, ledger);
        repair_review(core, shelf, ledger);
        damage_review(core, &shelf->job, ledger);
        archive_review(core, shelf, ledger);
    } else if (list_is_empty(&shelf->waiters) &&
               (archive_needs_keeper(core, shelf, ledger) || repair_is_due(core, ledger))) {
        /* It may not know that it is the keeper, as after a launch that never formed. */
        shelf_nudge(core, &shelf->job, &(struct nodes){&keeper, 1});
    }
    /* No other node knows of an orphan, and the archive may be away just now. */
    return shelf->archiving || shelf->repairing ||
           (keeper == core->settings.node && orphans_exist(core, ledger)) ||
           (ledger->count > 0 && ledger->record->coordinator == core->settings.node);
}
