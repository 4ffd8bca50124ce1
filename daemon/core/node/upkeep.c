/*
 * Each node looks after its own copies. The job as a whole is looked after by its keeper: its last
 * coordinator, or failing that the first of its holders that is up. Nodes that disagree on who that
 * is only do some work twice.
 */
#include "daemon/core/node/upkeep.h"

#include "daemon/core/cluster/amend.h"
#include "daemon/core/cluster/archive.h"
#include "daemon/core/cluster/repair.h"
#include "daemon/core/cluster/roster.h"
#include "daemon/core/coordinator/coordinator.h"
#include "daemon/core/copies.h"
#include "daemon/core/node/expiry.h"
#include "daemon/core/node/hold.h"
#include "daemon/core/node/scrub.h"
#include "daemon/core/node/tidy.h"
#include "daemon/core/summary.h"
#include "proto/scope.h"

static void review_own_copy(struct core *core, const struct shelf *shelf,
                            const Pb__CommitRecord *commit)
{
    struct checkpoint_ref ref = checkpoint_ref_of(commit->checkpoint);
    const struct found_checkpoint *found = survey_find(&shelf->survey, ref);
    const Pb__Holding *own = commit_holding(commit, core->settings.node);
    if (!own && found && roster_duty(core, core->settings.node) == PB__DUTY__DRAINING)
        hold_remove(core, &shelf->job, ref);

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

static bool is_keeper(struct core *core, const struct ledger *ledger)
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
        return false;
    for (; place < line.count; place++)
        roster_keep_in_touch(core, line.items[place]);
    return true;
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
    if (is_keeper(core, ledger)) {
        shelf->summary = summary_of(ledger);
        expiry_review(core, shelf, ledger);
        repair_review(core, shelf, ledger);
        if (core->settings.has_archive)
            archive_review(core, shelf, ledger);
    }
    return shelf->archiving ||
           (ledger->count > 0 && ledger->record->coordinator == core->settings.node);
}
