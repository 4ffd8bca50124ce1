#include "tests/sim/history.h"

#include <inttypes.h>
#include <string.h>

#include "common/scope.h"
#include "common/text.h"
#include "proto/protocol.h"
#include "tests/sim/agenda.h"
#include "tests/sim/catalog.h"
#include "tests/sim/changes.h"
#include "tests/sim/holdings.h"
#include "tests/sim/indexes.h"
#include "tests/sim/tally.h"
#include "tests/sim/trace.h"

static struct job_model job_models[MOST_JOBS];
static bool catalog_was_lost;

void history_begin(void)
{
    for (size_t i = 0; i < MOST_JOBS; i++) {
        job_models[i].index = i;
        job_init(&job_models[i].job, USER_UID, (char[]){(char)('a' + i), '\0'});
    }
}

struct job_model *job_model_at(size_t index)
{
    return &job_models[index];
}

struct job_model *job_model_of(const struct job *job)
{
    for (size_t i = 0; i < plan.job_count; i++)
        if (job_equal(&job_models[i].job, job))
            return &job_models[i];
    violation("no leftovers: nobody has a job \"%s\"", job->key.text);
}

struct launch *job_model_last_launch(const struct job_model *job_model)
{
    return job_model->launch_count ? job_model->launches[job_model->launch_count - 1] : NULL;
}

struct saved *job_model_find(const struct job_model *job_model, struct checkpoint_ref ref)
{
    for (size_t i = job_model->saved_count; i-- > 0;)
        if (job_model->saved[i]->ref.id == ref.id &&
            job_model->saved[i]->ref.attempt == ref.attempt)
            return job_model->saved[i];
    return NULL;
}

/* A job that is being rebuilt reads as damaged until it is whole. */
static bool read_ledger(const struct job_model *job_model, struct ledger *ledger)
{
    struct query *query = ledger_query(0, &job_model->job);
    catalog_execute(query);
    struct error error;
    bool whole = ledger_load(ledger, query, &error);
    require(whole || job_model->awaits_rebuild, "whole or absent: %s", error.text);
    query_free(query);
    return whole;
}

static void see_commit(const struct swap *swap, const Pb__CommitRecord *commit)
{
    struct job_model *job_model = swap->job_model;
    const Pb__Checkpoint *checkpoint = commit->checkpoint;
    require(checkpoint->n_metrics == 3, "whole or absent: a commit lacks the chief's metrics");
    struct saved *saved = memory_new(struct saved);
    *saved = (struct saved){.ref = checkpoint_ref_of(checkpoint),
                            .launch = job_model->launches[(size_t)checkpoint->metrics[0]->value],
                            .step = (uint32_t)checkpoint->metrics[1]->value,
                            .record = message_copy(commit),
                            .listed = true,
                            .committed_ms = now_ms()};
    trace("history", "checkpoint %" PRIu64 "-%" PRIu64 " is step %u of %s%zu", saved->ref.id,
          saved->ref.attempt, saved->step, job_model->job.name, saved->launch->serial);
    changes_check_commit(swap, saved);
    holdings_check_commit(saved);
    saved->launch->steps[saved->step].saved = saved;
    array_append(job_model->saved, job_model->saved_count, saved);
    tally(SEEN_COMMIT);
    if (commit->follows_crash)
        tally(SEEN_CRASH_COMMIT);
    if (swap->in_doubt)
        tally(SEEN_COMMIT_IN_DOUBT);
    if (saved->ref.attempt > saved->launch->attempt)
        tally(SEEN_COMMIT_AFTER_RESUMING);
}

/* `commit` is NULL if it has gone. */
static void see_change(const struct swap *swap, struct saved *saved, const Pb__CommitRecord *commit)
{
    changes_check(swap, saved, commit);
    if (!commit || (commit->condition == PB__CONDITION__REJECTED) !=
                       (saved->record->condition == PB__CONDITION__REJECTED))
        saved->changed_ms = now_ms();
    if (commit && !commit_is_in(commit, saved->record->checkpoint->series)) {
        saved->changed_ms = now_ms();
        tally(SEEN_FINAL_STATE);
    }
    saved->was_pruned |= (swap->committed || swap->archives) && (!commit || commit->pruned);
    saved->listed = commit != NULL;
    if (!commit)
        return;
    holdings_check_change(saved, commit);
    message_free(saved->record);
    saved->record = message_copy(commit);
}

static void see_job_change(const struct daemon *daemon, struct job_model *job_model, bool in_doubt)
{
    struct swap swap = {.daemon = daemon, .job_model = job_model, .in_doubt = in_doubt};
    if (!read_ledger(job_model, &swap.after))
        return;
    indexes_see_ledger(job_model->index, &swap.after);
    for (size_t i = 0; i < swap.after.count; i++) {
        const Pb__CommitRecord *commit = swap.after.commits[i];
        struct saved *saved = job_model_find(job_model, checkpoint_ref_of(commit->checkpoint));
        /* No index may tell yet of the last pruning, and to undo that does no harm. */
        if (saved && job_model->awaits_rebuild)
            saved->listed |= saved->was_pruned;
        require(!saved || saved->listed, "one answer: checkpoint %" PRIu64 " is back from the dead",
                commit->checkpoint->id);
        if (!saved) {
            see_commit(&swap, commit);
            swap.committed = job_model->saved[job_model->saved_count - 1];
        } else if (saved->record->archival == PB__ARCHIVAL__ARCHIVING) {
            swap.archives |= commit->archival == PB__ARCHIVAL__ARCHIVED;
        }
    }
    for (size_t i = 0; i < job_model->saved_count; i++) {
        struct saved *saved = job_model->saved[i];
        const Pb__CommitRecord *commit = ledger_find(&swap.after, saved->ref.id);
        saved->was_tried |=
            record_series(swap.after.record, BACKUP_SERIES)->tried_id == saved->ref.id;
        if (saved->listed && !(commit && message_equal(commit, saved->record)))
            see_change(&swap, saved, commit);
        bool is_released =
            commit_is_in(saved->record, FINAL_SERIES) && swap.after.record->clean_exit;
        if (saved->listed && is_released != saved->is_released) {
            changes_check_release(&swap, saved, is_released);
            saved->is_released = is_released;
            saved->changed_ms = now_ms();
        }
    }
    ledger_clear(&job_model->ledger);
    job_model->ledger = swap.after;
    job_model->awaits_rebuild = false;
}

static void see_membership_change(const struct query *swap)
{
    for (size_t i = 0; i < swap->edit_count; i++) {
        if (!text_after("cluster/nodes/", swap->edits[i].key))
            continue;
        Pb__NodeRecord *record = memory_require(
            message_unseal(&pb__node_record__descriptor, swap->edits[i].value, &(struct error){0}));
        require(!*record->rebuild_reason || catalog_was_lost || disk_archive()->generation,
                "progress: node %s distrusts an intact catalog: it %s", record->name,
                record->rebuild_reason);
        struct disk *disk = disk_of_node(record->node);
        disk->mode = record->mode;
        disk->is_registered = true;
        disk->given_up |= record->mode == PB__NODE_MODE__GONE;
        message_free(record);
    }
}

/* Whether a swap is the work of an attempt that is no longer the job's. */
static bool is_stale(const struct job_model *job_model, const struct query *swap)
{
    Pb__JobRecord *record = message_unseal(
        &pb__job_record__descriptor, swap->edits[swap->edit_count - 1].value, &(struct error){0});
    bool stale = record && job_model->ledger.record && swap->edit_count > 1 &&
                 record->attempt < job_model->ledger.record->attempt;
    message_free(record);
    return stale;
}

void history_see_swap(const struct daemon *daemon, const struct query *swap, bool in_doubt)
{
    for (size_t i = 0; i < plan.job_count; i++) {
        scoped_memory char *key = ledger_record_key(&job_models[i].job);
        if (strcmp(key, swap->key) != 0)
            continue;
        if (!swap->error.code)
            see_job_change(daemon, &job_models[i], in_doubt);
        else if (is_stale(&job_models[i], swap))
            tally(SEEN_FENCED_SWAP);
    }
    if (swap->error.code)
        return;
    see_membership_change(swap);
    history_see_damage();
}

void history_see_catalog_lost(void)
{
    catalog_was_lost = true;
    for (size_t i = 0; i < plan.job_count; i++) {
        job_models[i].awaits_rebuild = true;
        ledger_clear(&job_models[i].ledger);
    }
}

void history_see_removal(const struct disk *disk, const struct directory *directory)
{
    const struct saved *saved = job_model_find(&job_models[directory->job], directory->ref);
    if (saved && saved->listed && holdings_is_current(saved, disk, directory))
        holdings_check_removal(saved, disk);
}

void history_see_damage(void)
{
    for (size_t i = 0; i < plan.job_count; i++) {
        for (size_t j = 0; j < job_models[i].saved_count; j++) {
            struct saved *saved = job_models[i].saved[j];
            if (saved->listed && !saved->destroyed && !holdings_are_whole(saved)) {
                trace("history", "checkpoint %" PRIu64 " is destroyed", saved->ref.id);
                saved->destroyed = true;
            }
        }
    }
}
