/*
 * Each rule reads only the checkpoints that are left, and wants the same ones again once the rest
 * are gone. So it needs no memory, and a restart or a rebuild cannot change what it keeps.
 */
#include "daemon/model/retention.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "common/scope.h"
#include "daemon/model/copies.h"
#include "proto/protocol.h"

struct score {
    double loss;
    uint32_t place;
};

static double metric_of(const Pb__Checkpoint *checkpoint, const char *name)
{
    for (size_t i = 0; i < checkpoint->n_metrics; i++)
        if (strcmp(checkpoint->metrics[i]->name, name) == 0)
            return checkpoint->metrics[i]->value;
    return NAN;
}

/* Series but the backup outlive a fresh start. What another model left is not ours to judge. */
static bool is_another_models(const struct commit_list *series, size_t place)
{
    const Pb__CommitRecord *newest = series->commits[series->count - 1];
    const char *own = newest->checkpoint->fingerprint;
    return *own && fingerprints_conflict(series->commits[place]->checkpoint->fingerprint, own) &&
           !commit_is_in(newest, BACKUP_SERIES);
}

static int compare_scores(const void *left, const void *right)
{
    const struct score *a = left;
    const struct score *b = right;
    return a->loss != b->loss ? COMPARE(a->loss, b->loss) : COMPARE(a->place, b->place);
}

struct numbers retention_rank(const struct commit_list *series, const Pb__Policy *policy)
{
    scoped_memory struct score *scores = memory_zeroed(series->count, sizeof *scores);
    size_t count = 0;
    for (uint32_t i = 0; i < series->count; i++) {
        double value = metric_of(series->commits[i]->checkpoint, policy->metric);
        if (!isnan(value) && !is_another_models(series, i))
            scores[count++] = (struct score){policy->maximize ? -value : value, i};
    }
    qsort(scores, count, sizeof *scores, compare_scores);
    struct numbers places = {0};
    for (size_t i = 0; i < count; i++)
        numbers_add(&places, scores[i].place);
    return places;
}

/*
 * Offers a checkpoint to a rule, and returns whether it fills the place that the rule has for it.
 * A damaged one stays, since it may be repaired or be of use in part, but it leaves the place open.
 */
static bool offer(const struct commit_list *series, size_t place, struct bitset *kept)
{
    const Pb__CommitRecord *commit = series->commits[place];
    if (commit->condition == PB__CONDITION__REJECTED || commit->pruned ||
        is_another_models(series, place))
        return false;
    bitset_add(kept, place);
    return commit->condition == PB__CONDITION__GOOD;
}

static void keep_best(const struct commit_list *series, const Pb__Policy *policy,
                      struct bitset *kept)
{
    SCOPED(numbers_clear) struct numbers ranking = retention_rank(series, policy);
    uint32_t filled = 0;
    for (size_t i = 0; i < ranking.count && filled < policy->keep_best; i++)
        filled += offer(series, ranking.items[i], kept);
}

/* How many whole intervals lie behind a checkpoint. */
struct milestone {
    int64_t epoch, intervals;
};

static struct milestone epoch_milestone(const Pb__Checkpoint *checkpoint, int64_t interval)
{
    const Pb__Position *position = checkpoint->position;
    return (struct milestone){0, (position->epoch + !position->has_step) / interval};
}

/* One with no count of steps is of 0.1.0, and stays by the rule that has kept it so far. */
static struct milestone step_milestone(const Pb__Checkpoint *checkpoint, int64_t interval)
{
    const Pb__Position *position = checkpoint->position;
    if (checkpoint->has_steps)
        return (struct milestone){0, (int64_t)(checkpoint->steps / (uint64_t)interval)};
    return (struct milestone){position->epoch,
                              position->has_step ? (position->step + 1) / interval : 0};
}

/* The first at or past each, so that it does not matter whether a save falls right on it. */
static void keep_milestones(const struct commit_list *series,
                            struct milestone (*reached)(const Pb__Checkpoint *, int64_t),
                            int64_t interval, struct bitset *kept)
{
    struct milestone last = {0};
    for (size_t i = 0; i < series->count; i++) {
        struct milestone now = reached(series->commits[i]->checkpoint, interval);
        bool is_new = now.epoch != last.epoch || now.intervals != last.intervals;
        if (now.intervals > 0 && is_new && offer(series, i, kept))
            last = now;
    }
}

/* Either way round, so that one wrong clock does not switch the rule off. */
static void keep_spaced(const struct commit_list *series, int64_t interval_ms, struct bitset *kept)
{
    const Pb__Checkpoint *last = NULL;
    for (size_t i = 0; i < series->count; i++) {
        const Pb__Checkpoint *checkpoint = series->commits[i]->checkpoint;
        bool apart = !last || fabs((double)checkpoint->created_ms - (double)last->created_ms) >=
                                  (double)interval_ms;
        if (apart && offer(series, i, kept))
            last = checkpoint;
    }
}

bool retention_may_prune(const Pb__Policy *policy)
{
    return policy && policy->keep != KEEP_ALL;
}

bool retention_has_long_term_rule(const Pb__Policy *policy)
{
    return policy && (policy->keep_best || policy->keep_every_epochs || policy->keep_every_steps ||
                      policy->keep_every_ms);
}

struct bitset retention_long_term(const struct commit_list *series, const Pb__Policy *policy)
{
    struct bitset kept = bitset_make(series->count);
    bool are_final = series->count > 0 && commit_is_in(series->commits[0], FINAL_SERIES);
    for (size_t i = 0; i < series->count; i++)
        if (are_final || series->commits[i]->pinned || is_another_models(series, i))
            bitset_add(&kept, i);
    if (!policy)
        return kept;
    if (policy->keep_best)
        keep_best(series, policy, &kept);
    if (policy->keep_every_epochs > 0)
        keep_milestones(series, epoch_milestone, policy->keep_every_epochs, &kept);
    if (policy->keep_every_steps > 0)
        keep_milestones(series, step_milestone, policy->keep_every_steps, &kept);
    if (policy->keep_every_ms > 0)
        keep_spaced(series, policy->keep_every_ms, &kept);
    return kept;
}

static void keep_newest(const struct commit_list *series, uint32_t keep, struct bitset *kept)
{
    uint32_t good = 0;
    uint32_t unusable = 0;
    for (size_t i = series->count; i-- > 0 && good < keep;) {
        if (series->commits[i]->pruned)
            continue;
        bool is_good = series->commits[i]->condition == PB__CONDITION__GOOD;
        if (is_good || unusable++ < keep)
            bitset_add(kept, i);
        good += is_good;
    }
}

static void keep_newest_fully_copied(const struct commit_list *series, struct bitset *kept)
{
    for (size_t i = series->count; i-- > 0;) {
        const Pb__CommitRecord *commit = series->commits[i];
        if (commit->condition == PB__CONDITION__GOOD && commit_is_fully_copied(commit)) {
            bitset_add(kept, i);
            return;
        }
    }
}

/* The step before a crash may be what caused it. */
static void keep_newest_ordinary(const struct commit_list *series, struct bitset *kept)
{
    for (size_t i = series->count; i-- > 0;) {
        const Pb__CommitRecord *commit = series->commits[i];
        if (commit->condition == PB__CONDITION__GOOD && !commit->pruned && !commit->follows_crash) {
            bitset_add(kept, i);
            return;
        }
    }
}

struct commit_list retention_prune(const struct commit_list *series, const Pb__Policy *policy)
{
    struct commit_list pruned = {0};
    if (!retention_may_prune(policy))
        return pruned;
    SCOPED(bitset_clear) struct bitset kept = retention_long_term(series, policy);
    keep_newest(series, policy->keep, &kept);
    keep_newest_fully_copied(series, &kept);
    keep_newest_ordinary(series, &kept);
    for (size_t i = 0; i < series->count; i++) {
        Pb__CommitRecord *commit = series->commits[i];
        if (!bitset_has(&kept, i) && !commit->pruned && commit->archival != PB__ARCHIVAL__ARCHIVING)
            array_append(pruned.commits, pruned.count, commit);
    }
    return pruned;
}

struct commit_list retention_surplus(const struct commit_list *series, const Pb__Policy *policy)
{
    struct commit_list surplus = {0};
    if (!retention_may_prune(policy))
        return surplus;
    SCOPED(bitset_clear) struct bitset kept = retention_long_term(series, policy);
    keep_newest_ordinary(series, &kept);
    uint32_t good = 0;
    for (size_t i = series->count; i-- > 0;) {
        Pb__CommitRecord *commit = series->commits[i];
        bool is_good = commit->condition == PB__CONDITION__GOOD && !commit->pruned;
        good += is_good;
        if ((!is_good || good > policy->keep) && !bitset_has(&kept, i) && !commit->pruned &&
            commit->archival != PB__ARCHIVAL__ARCHIVING)
            array_append(surplus.commits, surplus.count, commit);
    }
    if (good == 0)
        surplus.count = 0;
    return surplus;
}
