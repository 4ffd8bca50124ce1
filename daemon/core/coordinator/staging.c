/*
 * A snapshot that every rank has offered as staged stays in its slots, which outlive the workers.
 * It leaves them in one of two ways:
 *
 * - The next whole save of its series replaces it. So a rank keeps its last whole snapshot while it
 *   fills another slot, and while the other ranks catch up.
 * - It is queued, and committed like any save: every flush_seconds, when a rank has gone, when
 *   somebody waits for it, and rather than be replaced if the policy would keep it.
 *
 * One that is due stays staged while the disk is busy, since a newer one may yet take its place.
 * A lost node fails it, as it does a queued save.
 */
#include "daemon/core/coordinator/staging.h"

#include <stdlib.h>
#include <string.h>

#include "common/scope.h"
#include "common/text.h"
#include "daemon/base/bitset.h"
#include "daemon/base/list.h"
#include "daemon/base/memory.h"
#include "daemon/core/coordinator/save_request.h"
#include "daemon/model/ledger.h"
#include "daemon/model/retention.h"
#include "proto/protocol.h"

enum {
    /* Ranks reach a wait a little apart, and only the last snapshot before it is worth writing. */
    CATCH_UP_MS = 1000,
    /* A program gives up after a few failed saves, which a brief fault must not use up at once. */
    RETRY_MS = 60 * 1000,
};

/* Of a series' last commit. */
struct flush_clock {
    char series[LIMIT_NAME_BYTES + 1];
    int64_t handed_over_ms, took_ms;
};

static struct flush_clock *find_clock(const struct attempt *attempt, const char *series)
{
    for (size_t i = 0; i < attempt->flush_clock_count; i++)
        if (strcmp(attempt->flush_clocks[i].series, series) == 0)
            return &attempt->flush_clocks[i];
    return NULL;
}

static int64_t flush_ms_of(const struct save *save)
{
    return save->chief->policy ? save->chief->policy->flush_ms : 0;
}

void staging_note_commit(const struct core *core, struct attempt *attempt, const struct save *save)
{
    if (!flush_ms_of(save))
        return;
    attempt->flush_again_ms = 0;
    free(attempt->staged_loss);
    attempt->staged_loss = NULL;
    struct flush_clock now = {.handed_over_ms = save->begun_ms,
                              .took_ms = core->now.steady_ms - save->queued_ms};
    text_copy(now.series, sizeof now.series, save->chief->series);
    struct flush_clock *clock = find_clock(attempt, now.series);
    if (clock)
        *clock = now;
    else
        array_append(attempt->flush_clocks, attempt->flush_clock_count, now);
}

/* Early by the time that a commit takes, so that what is on the disk is never older than that. */
static bool timer_is_due(const struct core *core, const struct attempt *attempt,
                         const struct save *save)
{
    const struct flush_clock *clock = find_clock(attempt, save->chief->series);
    int64_t flush_ms = flush_ms_of(save);
    if (core->now.steady_ms < attempt->flush_again_ms)
        return false;
    /* The coordinator before this one may have been about to flush. */
    if (!clock)
        return attempt->join->resume || core->now.steady_ms - attempt->begun_ms >= flush_ms;
    int64_t early_ms = clock->took_ms < flush_ms / 2 ? clock->took_ms : flush_ms / 2;
    return core->now.steady_ms - clock->handed_over_ms + early_ms >= flush_ms;
}

static bool is_of_same_series(const struct save *a, const struct save *b)
{
    return strcmp(a->first->series, b->first->series) == 0;
}

/* The next of its series in the chief's order, or else one that the chief has yet to offer. */
static struct save *find_next(const struct attempt *attempt, const struct save *save)
{
    struct save *found = NULL;
    for (struct save *next = list_after(&attempt->saves, save, struct save, link);
         next && !(found && found->chief);
         next = list_after(&attempt->saves, next, struct save, link))
        if (is_of_same_series(save, next) && (!found || next->chief))
            found = next;
    return found;
}

static bool is_due(const struct core *core, const struct attempt *attempt, const struct save *save)
{
    if (attempt->gone || attempt->away || attempt->call || attempt_is_superseded(attempt) ||
        timer_is_due(core, attempt, save) ||
        save_requests_wait_for(attempt, save->chief->series, save->serial,
                               core->now.steady_ms - CATCH_UP_MS))
        return true;
    const struct save *next = find_next(attempt, save);
    return save->is_awaited && (!next || core->now.steady_ms - next->begun_ms >= CATCH_UP_MS);
}

static void flush(struct core *core, struct attempt *attempt, struct save *save)
{
    save->follows_crash = attempt->has_crashed || attempt_is_superseded(attempt);
    int64_t flush_ms = flush_ms_of(save);
    attempt->flush_again_ms = core->now.steady_ms + (flush_ms < RETRY_MS ? flush_ms : RETRY_MS);
    save_move(core, attempt, save, SAVE_QUEUED);
}

/* As the best or as a milestone, if it and all other whole saves of its series were committed. */
static bool policy_would_keep(const struct core *core, struct attempt *attempt,
                              const struct save *staged)
{
    const Pb__Offer *chief = staged->chief;
    if (!retention_has_long_term_rule(chief->policy))
        return false;
    SCOPED(commit_list_clear)
    struct commit_list all = strcmp(chief->series, BACKUP_SERIES) == 0
                                 ? ledger_stage(&attempt->ledger, BACKUP_SERIES, chief->stage)
                                 : ledger_series(&attempt->ledger, chief->series);
    size_t place = 0;
    list_each (struct save, save, &attempt->saves, link) {
        if (save->state == SAVE_COLLECTING || !is_of_same_series(save, staged))
            continue;
        if (save->state < SAVE_WRITING)
            save_describe(core, attempt, save);
        place = save == staged ? all.count : place;
        array_append(all.commits, all.count, &save->commit);
    }
    SCOPED(bitset_clear) struct bitset kept = retention_long_term(&all, chief->policy);
    return bitset_has(&kept, place);
}

static void give_way(struct core *core, struct attempt *attempt, struct save *save,
                     struct save *newer)
{
    if (newer->chief->key->alone != save->chief->key->alone ||
        newer->chief->stage != save->chief->stage || policy_would_keep(core, attempt, save)) {
        flush(core, attempt, save);
        return;
    }
    /* It takes over the place in the order too, or other series could hold it back for ever. */
    list_remove(&newer->link);
    list_prepend(&save->link, &newer->link);
    newer->is_awaited |= save->is_awaited;
    core->counters.unwritten_snapshots++;
    save_conclude(core, attempt, save, &(Pb__SaveEnd)PB__SAVE_END__INIT);
}

static bool replace_one(struct core *core, struct attempt *attempt)
{
    list_each (struct save, save, &attempt->saves, link) {
        struct save *newer = save->state == SAVE_STAGED ? find_next(attempt, save) : NULL;
        if (newer && newer->state != SAVE_COLLECTING) {
            give_way(core, attempt, save, newer);
            return true;
        }
    }
    return false;
}

void staging_advance(struct core *core, struct attempt *attempt)
{
    while (replace_one(core, attempt))
        continue;
    list_each (struct save, save, &attempt->saves, link) {
        if (save->state == SAVE_STAGED && is_due(core, attempt, save))
            flush(core, attempt, save);
        if (save->state > SAVE_STAGED)
            return;
    }
}

const struct save *staging_find(const struct attempt *attempt)
{
    const struct save *found = NULL;
    list_each (struct save, save, &attempt->saves, link)
        if (save->all_staged && save->state != SAVE_COLLECTING &&
            (!found || strcmp(save->chief->series, BACKUP_SERIES) == 0))
            found = save;
    return found;
}
