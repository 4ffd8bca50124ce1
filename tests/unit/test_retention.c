#include <math.h>

#include "common/scope.h"
#include "common/text.h"
#include "daemon/model/retention.h"
#include "tests/unit/unit.h"

enum {
    MOST = 64,
    SEEDS = 2000,
};

struct saved {
    Pb__CommitRecord commit;
    Pb__Checkpoint checkpoint;
    Pb__Position position;
    Pb__Metric metric, *metrics[1];
};

static void init_saved(struct saved *saved, uint64_t id)
{
    saved->position = (Pb__Position)PB__POSITION__INIT;
    saved->metric = (Pb__Metric)MESSAGE(metric, .name = "loss");
    saved->metrics[0] = &saved->metric;
    saved->checkpoint =
        (Pb__Checkpoint)MESSAGE(checkpoint, .id = id, .series = "s", .fingerprint = "",
                                .position = &saved->position, .metrics = saved->metrics);
    saved->commit =
        (Pb__CommitRecord)MESSAGE(commit_record, .checkpoint = &saved->checkpoint, .copies = 1);
}

/*
 * Oldest first: g is good, d damaged, r rejected and p pinned. What the last prunes becomes a dot.
 * The losses go up, so the oldest is the best.
 */
static const struct {
    uint32_t keep, keep_best;
    const char *before, *after;
} prunings[] = {
    {KEEP_ALL, 0, "gdgg", "gdgg"}, {1, 0, "ggg", "..g"},     {2, 0, "g", "g"},
    {2, 0, "gggg", "..gg"},        {2, 0, "ggdg", ".gdg"},   {2, 0, "gdddg", "g.ddg"},
    {2, 0, "gdgg", "..gg"},        {3, 0, "dgdgg", ".gdgg"}, {1, 0, "gpgg", ".p.g"},
    {1, 1, "rggg", ".g.g"},        {1, 1, "dggg", "dg.g"},
};

TEST_EACH(only_good_checkpoints_fill_a_rules_places, COUNT_OF(prunings))
{
    char found[MOST];
    static struct saved saved[MOST];
    SCOPED(commit_list_clear) struct commit_list series = {0};
    text_copy(found, sizeof found, prunings[_i].before);
    for (size_t i = 0; found[i]; i++) {
        init_saved(&saved[i], i);
        saved[i].checkpoint.n_metrics = 1;
        saved[i].metric.value = (double)i;
        saved[i].commit.pinned = found[i] == 'p';
        saved[i].commit.condition = found[i] == 'd'   ? PB__CONDITION__DAMAGED
                                    : found[i] == 'r' ? PB__CONDITION__REJECTED
                                                      : PB__CONDITION__GOOD;
        array_append(series.commits, series.count, &saved[i].commit);
    }
    Pb__Policy policy = MESSAGE(policy, .keep = prunings[_i].keep,
                                .keep_best = prunings[_i].keep_best, .metric = "loss");
    SCOPED(commit_list_clear) struct commit_list pruned = retention_prune(&series, &policy);
    for (size_t i = 0; i < pruned.count; i++)
        found[pruned.commits[i]->checkpoint->id] = '.';
    ck_assert_str_eq(found, prunings[_i].after);
}

/* The model sees every save that was ever made, and asks of each whether a rule wants it. */
struct history {
    Pb__Policy policy;
    struct saved saved[MOST];
    size_t count;
};

static double loss_of(const struct history *history, size_t i)
{
    const struct saved *saved = &history->saved[i];
    if (saved->checkpoint.n_metrics == 0)
        return NAN;
    return history->policy.maximize ? -saved->metric.value : saved->metric.value;
}

static bool is_among_the_best(const struct history *history, size_t i)
{
    size_t better = 0;
    for (size_t j = 0; j < history->count; j++)
        better += j < i ? loss_of(history, j) <= loss_of(history, i)
                        : loss_of(history, j) < loss_of(history, i);
    return !isnan(loss_of(history, i)) && better < history->policy.keep_best;
}

static bool has_finished(const Pb__Position *position, int64_t epochs)
{
    return position->epoch >= epochs || (position->epoch == epochs - 1 && !position->has_step);
}

static bool is_first_past_a_multiple(const struct history *history, size_t i)
{
    const Pb__Position *own = &history->saved[i].position;
    const Pb__Position *before = i ? &history->saved[i - 1].position : &(Pb__Position){.epoch = -1};
    int64_t interval = history->policy.keep_every_epochs;
    for (int64_t epochs = interval; interval && has_finished(own, epochs); epochs += interval)
        if (!has_finished(before, epochs))
            return true;
    interval = history->policy.keep_every_steps;
    for (int64_t steps = interval; interval && own->has_step && own->step + 1 >= steps;
         steps += interval)
        if (before->epoch != own->epoch || before->step + 1 < steps)
            return true;
    return false;
}

static bool is_spaced(const struct history *history, size_t i)
{
    size_t last = 0;
    for (size_t j = 1; j <= i; j++)
        if (history->saved[j].checkpoint.created_ms >=
            history->saved[last].checkpoint.created_ms + history->policy.keep_every_ms)
            last = j;
    return history->policy.keep_every_ms && last == i;
}

static bool is_wanted(const struct history *history, size_t i)
{
    return history->policy.keep == KEEP_ALL || history->count - i <= history->policy.keep ||
           history->saved[i].commit.pinned || is_among_the_best(history, i) ||
           is_first_past_a_multiple(history, i) || is_spaced(history, i);
}

static uint32_t roll(unsigned short dice[3], uint32_t sides)
{
    return (uint32_t)nrand48(dice) % sides;
}

static uint32_t perhaps(unsigned short dice[3], uint32_t most)
{
    return roll(dice, 2) ? 1 + roll(dice, most) : 0;
}

static struct saved *save_next(struct history *history, unsigned short dice[3])
{
    static const double values[] = {NAN, INFINITY, -INFINITY, -1, 0, 0.25, 0.5, 1, 2, 3, 4, 5};
    struct saved *saved = &history->saved[history->count];
    init_saved(saved, history->count++);
    const struct saved *last = history->count > 1 ? saved - 1 : saved;
    bool same_epoch = last->position.has_step && roll(dice, 4);
    saved->position.epoch =
        last->position.epoch + (same_epoch ? 0 : (last != saved) + roll(dice, 3));
    saved->position.step = (same_epoch ? last->position.step + 1 : 0) + roll(dice, 12);
    saved->position.has_step = roll(dice, 3) > 0;
    saved->checkpoint.created_ms = last->checkpoint.created_ms + roll(dice, 50);
    saved->checkpoint.n_metrics = roll(dice, 8) > 0;
    saved->metric.value = values[roll(dice, COUNT_OF(values))];
    saved->commit.pinned = roll(dice, 20) == 0;
    return saved;
}

static void run_history(unsigned short seed)
{
    unsigned short dice[3] = {seed, seed, 1};
    static struct history history;
    history = (struct history){.policy = MESSAGE(policy, .metric = "loss")};
    history.policy.keep = roll(dice, 20) ? 1 + roll(dice, 4) : KEEP_ALL;
    history.policy.keep_best = perhaps(dice, 4);
    history.policy.maximize = (int)roll(dice, 2);
    history.policy.keep_every_epochs = perhaps(dice, 12);
    history.policy.keep_every_steps = perhaps(dice, 30);
    history.policy.keep_every_ms = perhaps(dice, 300);

    bool gone[MOST] = {false};
    while (history.count < MOST) {
        save_next(&history, dice);
        SCOPED(commit_list_clear) struct commit_list left = {0};
        for (size_t i = 0; i < history.count; i++)
            if (!gone[i])
                array_append(left.commits, left.count, &history.saved[i].commit);
        SCOPED(commit_list_clear)
        struct commit_list pruned = retention_prune(&left, &history.policy);
        for (size_t i = 0; i < pruned.count; i++)
            gone[pruned.commits[i]->checkpoint->id] = true;
        for (size_t i = 0; i < history.count; i++)
            if (gone[i] == is_wanted(&history, i))
                ck_abort_msg("seed %u: after %zu saves, number %zu is %s", seed, history.count, i,
                             gone[i] ? "gone" : "left");
    }
}

TEST(pruning_after_each_save_leaves_what_the_model_wants)
{
    for (int seed = 0; seed < SEEDS; seed++)
        run_history((unsigned short)seed);
}
