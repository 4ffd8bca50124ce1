#include "tests/sim/changes.h"

#include <inttypes.h>
#include <math.h>
#include <string.h>

#include "common/scope.h"
#include "daemon/model/copies.h"
#include "daemon/model/run.h"
#include "tests/sim/agenda.h"
#include "tests/sim/tally.h"
#include "tests/sim/trace.h"
#include "tests/sim/worker.h"

/* Whether the job was that launch's, and this daemon's, until the swap. */
static bool is_writer(const struct swap *swap, const struct launch *launch)
{
    const Pb__JobRecord *record = swap->job_model->ledger.record;
    return record && !record->closed && record->launch == launch->token &&
           record->coordinator == swap->daemon->disk->node;
}

static void check_handed_over(const struct saved *saved)
{
    const struct launch *launch = saved->launch;
    const struct step *step = &launch->steps[saved->step];
    const Pb__Checkpoint *checkpoint = saved->record->checkpoint;
    require(
        checkpoint->world_size == launch->world_size && commit_is_in(saved->record, step->series),
        "whole or absent: checkpoint %" PRIu64 " is not described as it was saved", checkpoint->id);
    for (uint32_t rank = 0; rank < (step->alone ? 1 : launch->world_size); rank++) {
        const struct worker *worker = launch->workers[rank];
        require(worker->handed >> saved->step & 1,
                "whole or absent: checkpoint %" PRIu64 " is committed without %s", checkpoint->id,
                worker->client.name);
    }
    require(!step->saved, "whole or absent: checkpoint %" PRIu64 " repeats a save", checkpoint->id);
    require(!step->disowned,
            "no lost error: checkpoint %" PRIu64 " is a save that was said to have failed",
            checkpoint->id);
}

void changes_check_commit(const struct swap *swap, const struct saved *saved)
{
    const struct job_model *job_model = swap->job_model;
    const struct launch *launch = saved->launch;
    uint64_t id = saved->ref.id;
    /* A rebuild counts a whole one that is newer than every index. */
    bool is_current =
        job_model->awaits_rebuild ||
        (is_writer(swap, launch) && saved->ref.attempt == job_model->ledger.record->attempt);
    require(is_current && saved->ref.attempt >= job_model->newest_joined,
            "one writer: attempt %" PRIu64 " is superseded, and commits checkpoint %" PRIu64,
            saved->ref.attempt, id);
    require(!launch->must_restore,
            "no silent fresh start: checkpoint %" PRIu64 " is saved over an unrestored backup", id);
    check_handed_over(saved);
    const struct saved *last =
        job_model->saved_count ? job_model->saved[job_model->saved_count - 1] : NULL;
    bool is_in_order = !last || last->ref.id < id;
    /* A staged snapshot may be overtaken, but not by one of its own series. */
    for (uint32_t later = saved->step + 1; later < launch->step_count; later++)
        is_in_order &= !launch->steps[later].saved ||
                       (launch->backup_policy.flush_ms &&
                        !commit_is_in(saved->record, launch->steps[later].series));
    require(is_in_order, "one answer: checkpoint %" PRIu64 " is committed out of order", id);
}

/* A rebuild knows no metrics of a checkpoint that it has not found. */
static double loss_of(const Pb__CommitRecord *commit)
{
    return commit->checkpoint->n_metrics ? commit->checkpoint->metrics[2]->value : HUGE_VAL;
}

/* A good checkpoint goes only if others do all that it did. */
static void check_pruning(const struct swap *swap, const Pb__CommitRecord *pruned)
{
    uint64_t id = pruned->checkpoint->id;
    const char *series = pruned->checkpoint->series;
    const Pb__Policy *policy = launch_policy(swap->committed->launch, series);
    uint32_t newer = 0;
    bool has_copied = !commit_is_fully_copied(pruned);
    bool has_better = !policy->keep_best;
    bool has_ordinary = pruned->follows_crash;
    for (size_t i = 0; i < swap->after.count; i++) {
        const Pb__CommitRecord *kept = swap->after.commits[i];
        if (!commit_is_in(kept, series) || kept->pruned || kept->condition != PB__CONDITION__GOOD)
            continue;
        newer += kept->checkpoint->id > id;
        has_copied |= kept->checkpoint->id > id && commit_is_fully_copied(kept);
        has_ordinary |= kept->checkpoint->id > id && !kept->follows_crash;
        has_better |= loss_of(kept) <= loss_of(pruned);
    }
    require(!pruned->pinned && commit_is_in(swap->committed->record, series) &&
                (pruned->condition != PB__CONDITION__GOOD ||
                 (newer >= policy->keep && has_copied && has_better && has_ordinary)),
            "no silent fresh start: checkpoint %" PRIu64 " is pruned against the policy", id);
    tally(SEEN_PRUNING);
}

/* A fresh launch deletes the backup before any of its ranks has learnt the launch's token. */
static bool may_delete_backup(const struct swap *swap)
{
    const struct job_model *job_model = swap->job_model;
    const Pb__JobRecord *record = job_model->ledger.record;
    bool is_fresh = false;
    for (size_t i = 0; i < job_model->launch_count; i++) {
        const struct launch *launch = job_model->launches[i];
        if (launch->token && launch->token == record->launch)
            return is_writer(swap, launch) && launch->deleters == launch->world_size;
        is_fresh |= launch->fresh && !launch->token &&
                    launch->workers[0]->client.host == swap->daemon->host;
    }
    return is_fresh && !record->closed && record->coordinator == swap->daemon->disk->node;
}

static bool is_closed_to_launches(const struct swap *swap)
{
    const Pb__JobRecord *record = swap->job_model->ledger.record;
    return record && record->closed && record->launch == 0;
}

static const struct launch *find_launch(const struct job_model *job_model, uint64_t token)
{
    for (size_t i = 0; i < job_model->launch_count; i++)
        if (token && job_model->launches[i]->token == token)
            return job_model->launches[i];
    return NULL;
}

static bool has_exited_cleanly(const struct swap *swap)
{
    const struct launch *launch = find_launch(swap->job_model, swap->after.record->finished_launch);
    return launch && launch->clean_exits == launch->world_size;
}

/* The end of a stage, or of its program, drops states, but never the newest good one. */
static bool is_outdone_by_final_state(const struct swap *swap, const struct saved *saved)
{
    const struct launch *launch = find_launch(swap->job_model, swap->after.record->launch);
    bool finishes = launch && is_writer(swap, launch) && launch->finishers == launch->world_size;
    const Pb__CommitRecord *final = ledger_newest_good(&swap->after, FINAL_SERIES);
    return (finishes || has_exited_cleanly(swap)) &&
           (saved->record->condition != PB__CONDITION__GOOD ||
            (final && final->checkpoint->id > saved->ref.id));
}

void changes_check_release(const struct swap *swap, const struct saved *saved, bool is_released)
{
    if (is_released) {
        require(has_exited_cleanly(swap),
                "no silent fresh start: checkpoint %" PRIu64
                " is released, and its program has not exited",
                saved->ref.id);
        tally(SEEN_RELEASE);
        return;
    }
    /* A pinned one moves to another series, and a rebuild may go by an index from before the exit.
     */
    require(!commit_is_resumable(saved->record) || swap->job_model->awaits_rebuild,
            "one answer: checkpoint %" PRIu64 " is of a run that has ended, and counts again",
            saved->ref.id);
}

static void check_deletion(const struct swap *swap, const struct saved *saved)
{
    const Pb__CommitRecord *record = saved->record;
    bool allowed = saved->may_be_removed || record->pruned || saved->is_released ||
                   (swap->job_model->purges && is_closed_to_launches(swap)) ||
                   (commit_is_resumable(record) &&
                    (may_delete_backup(swap) || is_outdone_by_final_state(swap, saved)));
    require(allowed && !record->pinned,
            "one writer: %s deletes checkpoint %" PRIu64 ", and nobody who may has asked for that",
            swap->daemon->host->name, saved->ref.id);
    tally(SEEN_DELETION);
}

/* Of a stamp that may have been made while a clock was ahead. */
static int64_t true_time_ms(int64_t stamp_ms)
{
    return stamp_ms > UNIX_START_MS + CLOCK_JUMP_MS / 2 ? stamp_ms - CLOCK_JUMP_MS : stamp_ms;
}

/* Whether nothing has been committed, or launched, for that long. */
static bool is_abandoned(const struct swap *swap)
{
    const struct job_model *job_model = swap->job_model;
    int64_t active_ms = later_of(
        true_time_ms(job_model->ledger.record->started_ms),
        true_time_ms(job_model->saved[job_model->saved_count - 1]->record->checkpoint->created_ms));
    return plan.tuning.expire_after_ms &&
           host_clock_ms(swap->daemon->host) - active_ms >= plan.tuning.expire_after_ms;
}

/* An expiry leaves a record in each series, so that the job is lost and not fresh. */
static bool is_expiry(const struct swap *swap, const struct saved *saved,
                      const Pb__CommitRecord *commit)
{
    if (saved->record->pruned || saved->record->pinned || (commit && !commit->pruned) ||
        !is_abandoned(swap))
        return false;
    SCOPED(commit_list_clear)
    struct commit_list left = ledger_series(&swap->after, saved->record->checkpoint->series);
    return left.count > 0;
}

static bool may_reject(const struct swap *swap, const struct saved *saved)
{
    const struct job_model *job_model = swap->job_model;
    for (size_t i = 0; i < job_model->launch_count; i++) {
        const struct launch *launch = job_model->launches[i];
        if (is_writer(swap, launch))
            return launch->rejected == saved ||
                   (launch->backup_policy.set_aside_after && saved->was_tried);
    }
    return false;
}

static void check_condition(const struct swap *swap, const struct saved *saved, Pb__Condition now)
{
    bool rolled_back = swap->job_model->rollbacks && is_closed_to_launches(swap);
    if (now == PB__CONDITION__REJECTED) {
        require(rolled_back || may_reject(swap, saved),
                "one writer: checkpoint %" PRIu64 " is rejected, and nobody who may has asked",
                saved->ref.id);
        tally(SEEN_REJECTION);
    } else if (saved->record->condition == PB__CONDITION__REJECTED) {
        require(rolled_back, "one answer: checkpoint %" PRIu64 " is no longer rejected",
                saved->ref.id);
    } else if (now == PB__CONDITION__DAMAGED) {
        require(saved->destroyed,
                "one answer: checkpoint %" PRIu64 " is taken for damaged, and has intact copies",
                saved->ref.id);
    }
}

/* To make room: it is unusable and a good one stays, or `keep` good ones are newer. */
static bool is_surplus(const struct swap *swap, const struct saved *saved,
                       const Pb__CommitRecord *commit)
{
    const Pb__CommitRecord *before = saved->record;
    const Pb__Policy *policy =
        record_series(swap->after.record, before->checkpoint->series)->policy;
    if (before->pruned || before->pinned || (commit && !commit->pruned) || !policy ||
        !swap->daemon->has_lacked_room)
        return false;
    uint32_t good = 0;
    uint32_t newer = 0;
    for (size_t i = 0; i < swap->after.count; i++) {
        const Pb__CommitRecord *kept = swap->after.commits[i];
        bool counts = commit_is_in(kept, before->checkpoint->series) && !kept->pruned &&
                      kept->condition == PB__CONDITION__GOOD;
        good += counts;
        newer += counts && kept->checkpoint->id > saved->ref.id;
    }
    return before->condition == PB__CONDITION__GOOD ? newer >= policy->keep : good > 0;
}

void changes_check(const struct swap *swap, const struct saved *saved,
                   const Pb__CommitRecord *commit)
{
    const Pb__CommitRecord *before = saved->record;
    require(commit || !swap->job_model->awaits_rebuild,
            "no silent fresh start: a rebuild leaves out checkpoint %" PRIu64, saved->ref.id);
    if (swap->committed && !swap->job_model->awaits_rebuild &&
        (!commit || commit->pruned != before->pruned)) {
        check_pruning(swap, before);
    } else if (!swap->job_model->awaits_rebuild && is_expiry(swap, saved, commit)) {
        tally(SEEN_EXPIRY);
    } else if (!swap->job_model->awaits_rebuild && is_surplus(swap, saved, commit)) {
        tally(SEEN_PRUNING);
    } else if (!commit) {
        check_deletion(swap, saved);
    } else {
        require((commit->pruned == before->pruned ||
                 (swap->job_model->awaits_rebuild && saved->was_pruned)) &&
                    checkpoint_ref_equal(checkpoint_ref_of(commit->checkpoint), saved->ref),
                "whole or absent: checkpoint %" PRIu64 " is replaced", saved->ref.id);
        if (commit->condition != before->condition)
            check_condition(swap, saved, commit->condition);
    }
}
