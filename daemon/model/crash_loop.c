#include "daemon/model/crash_loop.h"

#include <inttypes.h>

#include "daemon/model/ledger.h"

static uint32_t count_tries(const Pb__JobRecord *record, const Pb__CommitRecord *commit)
{
    const Pb__Series *series = record_series(record, commit->checkpoint->series);
    return series->tried_id == commit->checkpoint->id ? series->tries : 0;
}

bool crash_loop_counts_launch(const Pb__JobRecord *record, const Pb__CommitRecord *commit)
{
    return count_tries(record, commit) > 0 &&
           record_series(record, commit->checkpoint->series)->tried_launch == record->launch;
}

bool crash_loop_allows(const Pb__JobRecord *record, const Pb__CommitRecord *commit,
                       uint32_t allowed, struct error *error)
{
    uint32_t tries = count_tries(record, commit);
    return allowed == 0 || tries < allowed || crash_loop_counts_launch(record, commit) ||
           fail(error, ERROR_LOST,
                "no progress from it in %" PRIu32 " launch%s; `epochctl rollback` brings it back",
                tries, tries == 1 ? "" : "es");
}

void crash_loop_add_launch(struct change *change, const Pb__CommitRecord *commit)
{
    uint32_t tries = count_tries(&change->record, commit);
    Pb__Series *series = change_series(change, commit->checkpoint->series);
    series->tries = tries + 1;
    series->tried_id = commit->checkpoint->id;
    series->tried_launch = change->record.launch;
}
