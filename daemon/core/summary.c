#include "daemon/core/summary.h"

#include "daemon/core/cluster/roster.h"
#include "daemon/core/copies.h"
#include "daemon/core/history.h"
#include "proto/protocol.h"
#include "proto/scope.h"

Pb__CommitRecord *summary_newest(const struct ledger *ledger)
{
    Pb__CommitRecord *backup = ledger_newest_good(ledger, BACKUP_SERIES);
    return backup || ledger->record->finished ? backup : ledger_newest_good(ledger, NULL);
}

struct summary summary_of(const struct ledger *ledger)
{
    const Pb__CommitRecord *newest = summary_newest(ledger);
    struct summary summary = {.attempt = ledger->count ? ledger->record->attempt : 0,
                              .started_ms = history_first_try_ms(ledger->record),
                              .newest = newest ? message_copy(newest) : NULL};
    for (size_t i = 0; i < ledger->count; i++)
        summary.bytes += ledger->commits[i]->bytes;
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

uint32_t summary_copies(const struct core *core, const Pb__CommitRecord *commit)
{
    return count_copies_except(core, commit, roster_is_down);
}

uint32_t summary_extant_copies(const struct core *core, const Pb__CommitRecord *commit)
{
    return count_copies_except(core, commit, roster_is_gone);
}

uint32_t summary_wanted_copies(const struct core *core, const Pb__CommitRecord *commit)
{
    /* What only the archive has is as safe as it was meant to be. */
    if (commit->pruned)
        return 0;
    uint32_t nodes = 0;
    for (size_t i = 0; i < core->roster->count && nodes < commit->copies; i++)
        nodes += core->roster->ring[i]->record->duty != PB__DUTY__GONE;
    return nodes;
}

static bool is_lost(const struct core *core, const struct ledger *ledger)
{
    SCOPED(lineup_clear) struct lineup backups = ledger_lineup(ledger, BACKUP_SERIES);
    for (size_t i = backups.count; i-- > 0;) {
        const Pb__CommitRecord *commit = backups.commits[i];
        if (commit->condition == PB__CONDITION__GOOD &&
            (commit->archival == PB__ARCHIVAL__ARCHIVED || summary_extant_copies(core, commit) > 0))
            return false;
    }
    return backups.count > 0;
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
    row->archived = commit->archival == PB__ARCHIVAL__ARCHIVED;
}

Pb__JobRow summary_row(const struct core *core, const struct ledger *ledger)
{
    const Pb__JobRecord *record = ledger->record;
    Pb__JobRow row =
        MESSAGE(job_row, .uid = record->uid, .name = record->name, .attempt = record->attempt,
                .state = record->finished ? "finished" : "stopped",
                .world_size = record->world_size, .coordinator = record->coordinator_name,
                .started_ms = record->started_ms, .restart_cause = history_restart_cause(record),
                .has_lost = true, .lost = is_lost(core, ledger));
    for (size_t i = 0; i < ledger->count; i++) {
        row.checkpoints += ledger->commits[i]->condition == PB__CONDITION__GOOD;
        row.bytes += ledger->commits[i]->bytes;
    }
    const Pb__CommitRecord *newest = summary_newest(ledger);
    if (newest)
        describe_newest(core, newest, &row);
    return row;
}
