#include "daemon/core/cluster/summary.h"

#include "common/error.h"
#include "common/scope.h"
#include "daemon/base/memory.h"
#include "daemon/core/archive/monitor.h"
#include "daemon/core/cluster/peers.h"
#include "daemon/core/state/state.h"
#include "daemon/model/copies.h"
#include "daemon/model/goodput.h"
#include "daemon/model/history.h"
#include "daemon/model/ledger.h"
#include "daemon/model/message.h"
#include "daemon/model/run.h"
#include "proto/protocol.h"

/* A final state counts as a backup until its program has exited cleanly. */
static bool is_backup(const struct ledger *ledger, const Pb__CommitRecord *commit)
{
    return ledger->record->clean_exit ? commit_is_in(commit, BACKUP_SERIES)
                                      : commit_is_resumable(commit);
}

Pb__CommitRecord *summary_newest(const struct ledger *ledger)
{
    for (size_t i = ledger->count; i-- > 0;)
        if (ledger->commits[i]->condition == PB__CONDITION__GOOD &&
            is_backup(ledger, ledger->commits[i]))
            return ledger->commits[i];
    return ledger->count && !ledger->record->finished ? ledger_newest_good(ledger, NULL) : NULL;
}

struct summary summary_of(const struct ledger *ledger)
{
    const Pb__CommitRecord *newest = summary_newest(ledger);
    uint32_t failures = goodput_failures_in_a_row(ledger->record);
    bool is_of_interest = ledger->count || failures >= LIMIT_FAILURES_IN_A_ROW;
    struct summary summary = {.failures_in_a_row = failures,
                              .last_active_ms = history_last_active_ms(ledger->record),
                              .attempt = is_of_interest ? ledger->record->attempt : 0,
                              .started_ms = history_first_try_ms(ledger->record),
                              .newest = newest ? message_copy(newest) : NULL};
    for (size_t i = 0; i < ledger->count; i++) {
        const Pb__CommitRecord *commit = ledger->commits[i];
        summary.bytes += commit->bytes;
        if (commit->archival == PB__ARCHIVAL__ARCHIVED)
            summary.archived_until_ms = commit->checkpoint->created_ms;
    }

    if (!summary.archived_until_ms && ledger->count)
        summary.archived_until_ms =
            ledger->record->started_ms < ledger->commits[0]->checkpoint->created_ms
                ? ledger->record->started_ms
                : ledger->commits[0]->checkpoint->created_ms;
    return summary;
}

void summary_clear(struct summary *summary)
{
    message_free(summary->newest);
    *summary = (struct summary){0};
}

typedef bool node_test(const struct core *core, uint64_t node);

static uint32_t count_copies_except(const struct core *core, const Pb__CommitRecord *commit,
                                    node_test *is_left_out)
{
    scoped_memory Pb__Holding **holdings = memory_zeroed(commit->n_holdings, sizeof(Pb__Holding *));
    Pb__CommitRecord counted = *commit;
    counted.holdings = holdings;
    counted.n_holdings = 0;
    for (size_t i = 0; i < commit->n_holdings; i++)
        if (!is_left_out(core, commit->holdings[i]->node))
            holdings[counted.n_holdings++] = commit->holdings[i];
    return commit_fewest_copies(&counted);
}

static bool is_down_or_volatile(const struct core *core, uint64_t node)
{
    return peer_is_down(core, node) || peer_is_volatile(core, node);
}

static bool is_gone_or_volatile(const struct core *core, uint64_t node)
{
    return peer_is_gone(core, node) || peer_is_volatile(core, node);
}

static bool is_archived_in_reach(const struct core *core, const Pb__CommitRecord *commit)
{
    return commit->archival == PB__ARCHIVAL__ARCHIVED && core->settings.archive &&
           archive_check(core, &(struct error){0});
}

static bool is_safely_archived(const struct core *core, const Pb__CommitRecord *commit)
{
    return is_archived_in_reach(core, commit) && !archive_is_in_memory(core);
}

uint32_t summary_copies(const struct core *core, const Pb__CommitRecord *commit)
{
    return count_copies_except(core, commit, is_down_or_volatile);
}

uint32_t summary_volatile_copies(const struct core *core, const Pb__CommitRecord *commit)
{
    return count_copies_except(core, commit, peer_is_down) - summary_copies(core, commit) +
           (is_archived_in_reach(core, commit) && archive_is_in_memory(core));
}

uint32_t summary_durable_copies(const struct core *core, const Pb__CommitRecord *commit)
{
    return count_copies_except(core, commit, is_gone_or_volatile);
}

uint32_t summary_extant_copies(const struct core *core, const Pb__CommitRecord *commit)
{
    return count_copies_except(core, commit, peer_is_gone);
}

uint32_t summary_wanted_copies(const struct core *core, const Pb__CommitRecord *commit)
{
    uint32_t nodes = 0;
    for (size_t i = 0; i < core->membership->count && nodes < commit->copies && !commit->pruned;
         i++) {
        const Pb__NodeRecord *record = core->membership->ring[i]->record;
        nodes += record->mode != PB__NODE_MODE__GONE && !record->is_volatile;
    }
    /* What can only be in the archive is as safe as it was meant to be, while it is there. */
    return nodes ? nodes : !is_safely_archived(core, commit);
}

/* A launch goes through all stages, so it needs something of each that has saved. */
static bool is_lost(const struct core *core, const struct ledger *ledger)
{
    SCOPED(numbers_clear) struct numbers usable = {0};
    for (size_t i = 0; i < ledger->count; i++) {
        const Pb__CommitRecord *commit = ledger->commits[i];
        bool is_new_stage = usable.count == 0 || usable.items[usable.count - 1] != commit->stage;
        if (is_new_stage && is_backup(ledger, commit) && commit->condition == PB__CONDITION__GOOD &&
            (commit->archival == PB__ARCHIVAL__ARCHIVED || summary_extant_copies(core, commit) > 0))
            numbers_add(&usable, commit->stage);
    }
    numbers_sort(&usable);
    for (size_t i = 0; i < ledger->count; i++)
        if (is_backup(ledger, ledger->commits[i]) &&
            !numbers_sorted_contain(usable.items, usable.count, ledger->commits[i]->stage))
            return true;
    return false;
}

static void describe_newest(const struct core *core, const Pb__CommitRecord *commit,
                            Pb__JobRow *row)
{
    row->has_newest_ms = row->has_newest_id = true;
    row->has_copies = row->has_wanted_copies = row->has_archived = true;
    row->newest = commit->checkpoint->position;
    row->newest_ms = commit->checkpoint->created_ms;
    row->newest_id = commit->checkpoint->id;
    row->newest_series = commit->checkpoint->series;
    row->copies = summary_copies(core, commit);
    row->wanted_copies = summary_wanted_copies(core, commit);
    row->archived = is_safely_archived(core, commit);
    row->volatile_copies = summary_volatile_copies(core, commit);
    row->has_volatile_copies = row->volatile_copies > 0;
}

Pb__JobRow summary_row(const struct core *core, const struct ledger *ledger)
{
    const Pb__JobRecord *record = ledger->record;
    Pb__JobRow row = MESSAGE(
        job_row, .uid = record->uid, .name = record->name, .attempt = record->attempt,
        .state = record->finished ? "finished" : "stopped", .world_size = record->world_size,
        .coordinator = record->coordinator_name, .started_ms = record->started_ms,
        .restart_cause = history_restart_cause(record), .has_failures_in_a_row = true,
        .failures_in_a_row = goodput_failures_in_a_row(record), .has_first_try_ms = true,
        .first_try_ms = history_first_try_ms(record), .has_last_active_ms = true,
        .last_active_ms = history_last_active_ms(record), .has_lost = true,
        .lost = is_lost(core, ledger));
    for (size_t i = 0; i < ledger->count; i++) {
        row.checkpoints += ledger->commits[i]->condition == PB__CONDITION__GOOD;
        row.bytes += ledger->commits[i]->bytes;
    }
    const Pb__CommitRecord *newest = summary_newest(ledger);
    if (newest)
        describe_newest(core, newest, &row);
    return row;
}
