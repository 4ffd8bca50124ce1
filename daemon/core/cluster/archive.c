/*
 * One pass brings the archive's mark up to date and removes what has gone; records that the newest
 * checkpoint is being archived, which keeps it from pruning; has its holders copy it; and records
 * that it is there, dropping those beyond the archive's keep count. A slow archive skips
 * checkpoints, and a stuck one keeps one from being pruned. Nothing waits for either.
 */
#include "daemon/core/cluster/archive.h"

#include <inttypes.h>

#include "daemon/core/cluster/amend.h"
#include "daemon/core/cluster/errand.h"
#include "daemon/core/cluster/roster.h"
#include "daemon/core/copies.h"
#include "daemon/core/node/tidy.h"
#include "proto/scope.h"

struct pass {
    struct shelf *shelf;
    uint64_t sequence;
    bool has_candidate;
    uint64_t id;
    size_t pending;
    struct error error;
};

/* The newest good checkpoint, unless that is in the archive already. */
static const Pb__CommitRecord *candidate(const struct ledger *ledger)
{
    const Pb__CommitRecord *newest = ledger_newest_good(ledger);
    return newest && newest->archival != PB__ARCHIVAL__ARCHIVED ? newest : NULL;
}

static void end(struct core *core, struct pass *pass, bool succeeded)
{
    if (pass->error.code && !core->stopping)
        emit_log(core, LOG_WARNING, &pass->shelf->job, "cannot archive: %s", pass->error.text);
    pass->shelf->archiving = false;
    if (succeeded)
        shelf_patrol_soon(core, &pass->shelf->job);
    free(pass);
}

static bool describe_arrival(struct core *core, void *owner, struct change *change)
{
    const struct pass *pass = owner;
    const struct ledger *ledger = change->ledger;
    const Pb__CommitRecord *arrived = ledger_find(ledger, pass->id);
    if (!arrived || arrived->archival != PB__ARCHIVAL__ARCHIVING)
        return false;
    change_set_archival(change, arrived, PB__ARCHIVAL__ARCHIVED);

    uint32_t good = arrived->condition == PB__CONDITION__GOOD;
    for (size_t i = ledger->count; i-- > 0 && change->query->edit_count < QUERY_MAX_EDITS - 1;) {
        const Pb__CommitRecord *commit = ledger->commits[i];
        if (commit->archival != PB__ARCHIVAL__ARCHIVED)
            continue;
        if (good >= core->settings.archive_keep)
            change_set_archival(change, commit, PB__ARCHIVAL__UNARCHIVED);
        good += commit->condition == PB__CONDITION__GOOD;
    }
    return true;
}

static void arrival_recorded(struct core *core, void *owner, const struct ledger *ledger)
{
    struct pass *pass = owner;
    if (ledger)
        emit_log(core, LOG_INFO, &pass->shelf->job, "archived checkpoint %" PRIu64, pass->id);
    end(core, pass, ledger != NULL);
}

static void copied(struct core *core, void *owner, uint64_t node, const Pb__Report *report,
                   const struct error *error)
{
    (void)node;
    (void)report;
    static const struct amendment arrival = {describe_arrival, arrival_recorded};
    struct pass *pass = owner;
    if (error->code)
        pass->error = *error;
    if (--pass->pending > 0)
        return;
    if (pass->error.code)
        end(core, pass, false);
    else
        amend(core, &pass->shelf->job, &arrival, pass);
}

/* Each part goes to one of its holders that is up, and each holder gets its share. */
static bool share_out(const struct core *core, const Pb__CommitRecord *commit, struct copies *plan,
                      struct error *error)
{
    SCOPED(copies_clear) struct copies copies = copies_of(commit);
    SCOPED(numbers_clear) struct numbers parts = commit_parts(commit);
    for (size_t i = 0; i < parts.count; i++) {
        struct copies holders = copies_of_part(&copies, parts.items[i]);
        size_t skipped = 0;
        while (skipped < holders.count &&
               roster_is_down(core, holders.items[(i + skipped) % holders.count].node))
            skipped++;
        if (skipped == holders.count)
            return fail(error, ERROR_UNAVAILABLE, "no node that holds %s is up",
                        layout_part(parts.items[i]).text);
        copies_add(plan, holders.items[(i + skipped) % holders.count].node, &parts.items[i], 1);
    }
    return true;
}

static void intent_recorded(struct core *core, void *owner, const struct ledger *ledger)
{
    struct pass *pass = owner;
    const Pb__CommitRecord *commit = ledger ? candidate(ledger) : NULL;
    SCOPED(copies_clear) struct copies plan = {0};
    if (!commit || core->stopping || !share_out(core, commit, &plan, &pass->error)) {
        end(core, pass, false);
        return;
    }
    Pb__CommitRecord shares;
    copies_put_in(&plan, &shares);
    pass->id = commit->checkpoint->id;
    pass->pending = shares.n_holdings;
    for (size_t i = 0; i < shares.n_holdings; i++) {
        const Pb__Holding *share = shares.holdings[i];
        Pb__Order order =
            MESSAGE(order, .kind = PB__ORDER__KIND__ARCHIVE, .commit = (Pb__CommitRecord *)commit,
                    .n_parts = share->n_parts, .parts = share->parts);
        errand_send(core, share->node, &pass->shelf->job, PEER(ORDER, order, &order),
                    &(struct errand_owner){.done = copied, .owner = pass});
    }
    messages_free(shares.holdings, shares.n_holdings);
}

static bool describe_intent(struct core *core, void *owner, struct change *change)
{
    (void)core;
    (void)owner;
    const struct ledger *ledger = change->ledger;
    const Pb__CommitRecord *chosen = candidate(ledger);
    if (!chosen || chosen->archival == PB__ARCHIVAL__ARCHIVING)
        return false;
    for (size_t i = 0; i < ledger->count; i++)
        if (ledger->commits[i]->archival == PB__ARCHIVAL__ARCHIVING)
            change_set_archival(change, ledger->commits[i], PB__ARCHIVAL__UNARCHIVED);
    change_set_archival(change, chosen, PB__ARCHIVAL__ARCHIVING);
    return true;
}

static void tidied(struct core *core, void *owner, const struct error *error)
{
    static const struct amendment intent = {describe_intent, intent_recorded};
    struct pass *pass = owner;
    pass->error = *error;
    if (!error->code)
        pass->shelf->archived_sequence = pass->sequence;
    if (!error->code && !pass->has_candidate)
        emit_log(core, LOG_DEBUG, &pass->shelf->job, "the archive is up to date");
    if (!error->code && pass->has_candidate && !core->stopping)
        amend(core, &pass->shelf->job, &intent, pass);
    else
        end(core, pass, !error->code);
}

void archive_review(struct core *core, struct shelf *shelf, const struct ledger *ledger)
{
    const Pb__JobRecord *record = ledger->record;
    /* While the sequence stands still, the archive's mark could not follow. */
    bool has_candidate = candidate(ledger) && !record->rebuilt;
    if (shelf->archiving || (!has_candidate && shelf->archived_sequence == record->sequence))
        return;
    shelf->archiving = true;
    struct pass *pass = memory_new(struct pass);
    *pass =
        (struct pass){.shelf = shelf, .sequence = record->sequence, .has_candidate = has_candidate};
    tidy_begin(core, &shelf->job, ledger_mark(ledger), true, NULL, tidied, pass);
}
