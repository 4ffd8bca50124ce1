#include "daemon/model/candidates.h"

#include <inttypes.h>
#include <stdlib.h>

#include "common/scope.h"
#include "common/text.h"
#include "daemon/base/memory.h"
#include "daemon/model/retention.h"
#include "daemon/model/run.h"

static void add(struct candidates *candidates, const Pb__CommitRecord *commit)
{
    array_append(candidates->ids, candidates->count, commit->checkpoint->id);
}

static bool add_best(struct candidates *candidates, const struct commit_list *series,
                     const char *name, const Pb__Policy *policy, struct error *error)
{
    if (series->count == 0)
        return true;
    if (!policy || !*policy->metric)
        return fail(error, ERROR_INVALID,
                    "the series \"%s\" has no best; give its policy a metric and a mode", name);
    SCOPED(numbers_clear) struct numbers ranking = retention_rank(series, policy);
    for (size_t i = 0; i < ranking.count; i++)
        add(candidates, series->commits[ranking.items[i]]);
    return ranking.count > 0 ||
           fail(error, ERROR_INVALID, "no checkpoint of the series \"%s\" has a number for \"%s\"",
                name, policy->metric);
}

static bool add_by_id(struct candidates *candidates, const struct ledger *ledger,
                      const Pb__Choice *choice, struct error *error)
{
    const Pb__CommitRecord *commit = ledger_require(ledger, choice->id, error);
    if (!commit || !((choice->has_stage && commit_is_resumable(commit)) ||
                     commit_check_series(commit, choice->series, error)))
        return false;
    add(candidates, commit);
    return true;
}

static bool add_by_position(struct candidates *candidates, const struct commit_list *series,
                            const Pb__Choice *choice, struct error *error)
{
    const Pb__Position *wanted = choice->position;
    for (size_t i = series->count; i-- > 0;) {
        const Pb__Position *saved = series->commits[i]->checkpoint->position;
        if (wanted->has_step ? position_equal(wanted, saved) : wanted->epoch == saved->epoch)
            add(candidates, series->commits[i]);
    }
    return candidates->count > 0 ||
           fail(error, ERROR_INVALID,
                "the series \"%s\" has no checkpoint at %s; `epochctl ls` shows those it has",
                choice->series, position_describe(wanted).text);
}

static bool add_after(struct candidates *candidates, const struct ledger *ledger,
                      const struct commit_list *series, uint64_t id, struct error *error)
{
    for (size_t i = 0; i < series->count; i++)
        if (series->commits[i]->checkpoint->id > id)
            add(candidates, series->commits[i]);
    /* Such a wait would pass over commits in silence. */
    return id <= (ledger->record ? ledger->record->last_id : 0) ||
           fail(error, ERROR_INVALID,
                "this job has never had a checkpoint %" PRIu64
                "; give an id from `epochctl ls`, not an epoch or a step",
                id);
}

bool candidates_list(struct candidates *candidates, const struct ledger *ledger,
                     const Pb__Choice *choice, const Pb__Policy *policy, struct error *error)
{
    candidates_clear(candidates);
    SCOPED(commit_list_clear)
    struct commit_list series = choice->has_stage ? run_states(ledger, choice->stage)
                                                  : ledger_series(ledger, choice->series);
    switch (choice->which_case) {
    case PB__CHOICE__WHICH_BEST:
        return add_best(candidates, &series, choice->series, policy, error);
    case PB__CHOICE__WHICH_ID:
        return add_by_id(candidates, ledger, choice, error);
    case PB__CHOICE__WHICH_POSITION:
        return add_by_position(candidates, &series, choice, error);
    case PB__CHOICE__WHICH_AFTER:
        return add_after(candidates, ledger, &series, choice->after, error);
    default:
        for (size_t i = series.count; i-- > 0;)
            add(candidates, series.commits[i]);
        return true;
    }
}

void candidates_clear(struct candidates *candidates)
{
    free(candidates->ids);
    *candidates = (struct candidates){0};
}

Pb__CommitRecord *candidates_next(struct candidates *candidates, const struct ledger *ledger)
{
    while (candidates->next < candidates->count) {
        Pb__CommitRecord *commit = ledger_find(ledger, candidates->ids[candidates->next++]);
        if (commit && commit->condition != PB__CONDITION__REJECTED)
            return commit;
        if (commit)
            candidates_note_skipped(candidates, commit->checkpoint, "was rejected", commit->reason);
    }
    return NULL;
}

void candidates_note_skipped(struct candidates *candidates, const Pb__Checkpoint *checkpoint,
                             const char *verdict, const char *reason)
{
    text_append(candidates->skipped, sizeof candidates->skipped,
                "%scheckpoint %" PRIu64 " at %s %s (%s)", candidates->skipped[0] ? "; " : "",
                checkpoint->id, position_describe(checkpoint->position).text, verdict, reason);
}
