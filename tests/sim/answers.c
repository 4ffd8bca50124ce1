#include "tests/sim/answers.h"

#include <inttypes.h>
#include <string.h>

#include "common/scope.h"
#include "daemon/model/copies.h"
#include "daemon/model/run.h"
#include "tests/sim/faults.h"
#include "tests/sim/holdings.h"
#include "tests/sim/plan.h"
#include "tests/sim/slots.h"
#include "tests/sim/tally.h"
#include "tests/sim/trace.h"

/* As a series: what a worker may resume from. */
#define RESUMABLE NULL

static bool is_in(const struct saved *saved, const char *series)
{
    return series ? commit_is_in(saved->record, series)
                  : commit_is_resumable(saved->record) && !saved->is_released;
}

/* Whether the catalog has listed it in that series, unchanged, from before that time until now. */
static bool has_stood_since(const struct saved *saved, const char *series, int64_t since_ms)
{
    return saved->listed && is_in(saved, series) && saved->committed_ms < since_ms &&
           saved->changed_ms < since_ms;
}

static const struct saved *find_backup(const struct job_model *job_model, int64_t since_ms)
{
    for (size_t i = 0; i < job_model->saved_count; i++)
        if (has_stood_since(job_model->saved[i], RESUMABLE, since_ms))
            return job_model->saved[i];
    return NULL;
}

void answers_see_joined(struct worker *worker, const Pb__Joined *joined)
{
    struct launch *launch = worker->launch;
    struct job_model *job_model = launch->job_model;
    const struct saved *backup = find_backup(job_model, launch->began_ms);
    require(!backup || !(launch->fresh || (joined->finished && is_in(backup, BACKUP_SERIES))),
            "no silent fresh start: %s is told that there is no backup", worker->client.name);
    require(!launch->token || launch->token == joined->resume->launch,
            "one answer: %s is in another launch than its peers", worker->client.name);
    launch->token = joined->resume->launch;
    launch->attempt = joined->attempt;
    launch->must_restore |= backup && launch->skips_restore;
    if (joined->attempt > job_model->newest_joined)
        job_model->newest_joined = joined->attempt;
}

/* Whether the chief has handed over a later save of that series. */
static bool has_successor(const struct worker *worker, const struct step *step)
{
    const struct launch *launch = worker->launch;
    for (size_t i = (size_t)(step - launch->steps) + 1; i < launch->step_count; i++)
        if (launch->workers[0]->handed >> i & 1 &&
            strcmp(launch->steps[i].series, step->series) == 0)
            return true;
    return false;
}

void answers_see_save_result(struct worker *worker, const Pb__SaveResult *settled)
{
    const char *name = worker->client.name;
    if (!settled->has_ticket)
        return;
    require(worker->unsettled >> (settled->ticket - 1) & 1,
            "no lost error: %s hears of a save that is not in flight", name);
    struct step *step = &worker->launch->steps[settled->ticket - 1];
    if (settled->commit) {
        require(step->saved && step->saved->ref.id == settled->commit->id,
                "whole or absent: %s hears of a commit that was not made", name);
        return;
    }
    bool is_staged = launch_policy(worker->launch, step->series)->flush_ms != 0;
    tally(settled->failure ? SEEN_FAILED_SAVE
          : is_staged      ? SEEN_REPLACED_STAGED
                           : SEEN_REPLACED_SNAPSHOT);
    require(settled->failure || ((is_staged || strcmp(step->series, BACKUP_SERIES) == 0) &&
                                 has_successor(worker, step)),
            "no lost error: a save of %s is dropped without a word", name);
    if (settled->failure && strstr(settled->failure->text, "could not be confirmed"))
        return;
    require(!step->saved, "no lost error: %s hears that a committed save has failed", name);
    step->disowned = true;
}

void answers_see_deleted(const struct worker *worker)
{
    require(!find_backup(worker->launch->job_model, worker->client.asked_ms),
            "no lost error: %s is told that the backup is deleted, and it is not",
            worker->client.name);
}

void answers_see_error(const struct worker *worker, enum error_code code)
{
    require(code != ERROR_MISMATCH || worker->launch->out_of_step,
            "one answer: the ranks make the same calls, and %s gets Mismatch", worker->client.name);
    if (code == ERROR_FENCED)
        tally(SEEN_FENCED_WORKER);
    else if (code == ERROR_BUSY)
        tally(SEEN_BUSY);
    else if (code == ERROR_TIMEOUT)
        tally(SEEN_TIMEOUT);
}

struct saved *answers_see_checkpoint(const struct client *client, const struct job_model *job_model,
                                     const Pb__Checkpoint *checkpoint)
{
    struct saved *saved = job_model_find(job_model, checkpoint_ref_of(checkpoint));
    require(saved, "whole or absent: %s sees checkpoint %" PRIu64 ", which is not committed",
            client->name, checkpoint->id);
    return saved;
}

/* A part may be damaged after it was verified, but it must have been verified for this client. */
static void check_path(const struct client *client, const struct saved *saved, uint32_t number,
                       const char *path, int64_t since_ms)
{
    scoped_memory char *directory =
        layout_checkpoint_path("", &saved->launch->job_model->job, saved->ref);
    scoped_memory char *expected = memory_format("%s/%s", directory, layout_part(number).text);
    require(strcmp(path, expected) == 0, "one answer: %s is sent to %s", client->name, path);
    if (client_is_served(client))
        require(holdings_check_part(saved, client->host->disk, number)->verified_ms >= since_ms,
                "one answer: %s is given %s unverified", client->name, path);
}

static void check_shard(const struct client *client, const struct saved *saved, uint32_t rank,
                        const Pb__Shard *shard, int64_t since_ms)
{
    uint32_t part = part_of_shard(rank);
    require(shard->empty == !commit_has_part(saved->record, part),
            "one answer: %s is misled about shard %u", client->name, rank);
    if (!shard->empty)
        check_path(client, saved, part, shard->path, since_ms);
}

void answers_see_shard(const struct client *client, const struct saved *saved, uint32_t rank,
                       const Pb__Reply *reply)
{
    require(failure_of(reply) != ERROR_LOST || saved->destroyed || !saved->listed ||
                saved->record->pruned,
            "one answer: %s is told that an intact shard is lost", client->name);
    if (!failure_of(reply))
        check_shard(client, saved, rank, reply->shard, 1);
}

void answers_see_resident(const struct client *client, const struct saved *saved, uint32_t part,
                          const Pb__Resident *resident)
{
    if (!resident->has_bytes)
        return;
    struct content content;
    memcpy(&content, slots_memory(client->attached_fd) + resident->offset, sizeof content);
    require(content.launch == saved->launch && content.step == saved->step && content.part == part,
            "one answer: %s is given other bytes from memory than were saved", client->name);
    tally(SEEN_RESTORE_FROM_MEMORY);
}

void answers_let_go(const struct client *client, const struct saved *saved)
{
    if (saved && client_is_served(client))
        holdings_check_part(saved, client->host->disk, CHIEF_PART);
}

/* The ids, between these two, of the checkpoints that a client would rather have had. */
struct passed {
    const char *series;
    uint64_t above, below;
    bool sets_aside; /* by a policy, which holds even if the catalog cannot take note of it */
};

/* Its nodes were all away, and the archive had the one that was given. */
static bool is_left_for_archive(const struct client *client, const struct saved *saved,
                                uint64_t given)
{
    const Pb__CommitRecord *instead = ledger_find(&saved->launch->job_model->ledger, given);
    return plan.has_archive && (!instead || instead->archival == PB__ARCHIVAL__ARCHIVED) && given &&
           !commit_holding(saved->record, client->host->disk->node) &&
           faults_have_stalled_since(client->asked_ms - plan.tuning.repair_after_ms);
}

/*
 * Of all that have stood since the client asked, only those that are rejected or destroyed may be
 * skipped. Returns whether a destroyed one was.
 */
static bool check_passed_over(const struct client *client, const struct job_model *job_model,
                              struct passed passed)
{
    bool passed_damage = false;
    for (size_t i = 0; i < job_model->saved_count; i++) {
        const struct saved *saved = job_model->saved[i];
        if (saved->ref.id <= passed.above || saved->ref.id >= passed.below ||
            !has_stood_since(saved, passed.series, client->asked_ms) ||
            saved->record->condition == PB__CONDITION__REJECTED ||
            (passed.sets_aside && saved->was_tried))
            continue;
        require(saved->destroyed || (passed.series == RESUMABLE &&
                                     is_left_for_archive(client, saved, passed.above)),
                "no silent fresh start: checkpoint %" PRIu64 " is intact, and %s does not get it",
                saved->ref.id, client->name);
        passed_damage = true;
    }
    return passed_damage;
}

static struct saved *check_given(const struct client *client, const struct job_model *job_model,
                                 const Pb__Restored *restored)
{
    if (!restored->checkpoint)
        return NULL;
    struct saved *saved = answers_see_checkpoint(client, job_model, restored->checkpoint);
    require(saved->changed_ms >= client->asked_ms ||
                (saved->listed && saved->record->condition != PB__CONDITION__REJECTED),
            "one answer: %s gets checkpoint %" PRIu64 ", which was rejected or deleted",
            client->name, saved->ref.id);
    check_path(client, saved, CHIEF_PART, restored->path, client->asked_ms);
    return saved;
}

struct saved *answers_see_read(const struct client *client, const struct job_model *job_model,
                               const Pb__Choice *choice, const Pb__Reply *reply)
{
    if (failure_of(reply) && failure_of(reply) != ERROR_LOST)
        return NULL;
    struct saved *saved =
        failure_of(reply) ? NULL : check_given(client, job_model, reply->restored);
    if (choice->which_case == PB__CHOICE__WHICH_AFTER)
        check_passed_over(
            client, job_model,
            (struct passed){choice->series, choice->after, saved ? saved->ref.id : UINT64_MAX});
    else if (choice->which_case == PB__CHOICE__WHICH__NOT_SET)
        check_passed_over(client, job_model,
                          (struct passed){choice->series, saved ? saved->ref.id : 0, UINT64_MAX});
    if (saved)
        tally(SEEN_READ);
    return saved;
}

static void check_one_answer(struct worker *worker, uint64_t id)
{
    struct answer *answer = &worker->launch->answers[worker->restores];
    require(!answer->given || answer->id == id || worker->launch->out_of_step,
            "one answer: %s restores checkpoint %" PRIu64 ", and another rank %" PRIu64,
            worker->client.name, id, answer->id);
    *answer = (struct answer){true, id};
}

static void check_own_shard(const struct worker *worker, const struct saved *saved,
                            const Pb__Shard *shard)
{
    require((shard != NULL) == (worker->rank < saved->launch->world_size) ||
                worker->launch->names_shards,
            "one answer: %s is misled about its shard", worker->client.name);
    if (shard)
        check_shard(&worker->client, saved, worker->rank, shard, worker->client.asked_ms);
}

struct saved *answers_see_restored(struct worker *worker, const Pb__Reply *reply)
{
    const struct client *client = &worker->client;
    struct job_model *job_model = worker->launch->job_model;
    struct passed newer = {RESUMABLE, 0, UINT64_MAX,
                           worker->launch->backup_policy.set_aside_after > 0};
    if (failure_of(reply) == ERROR_UNAVAILABLE)
        tally(SEEN_UNAVAILABLE);
    job_model->is_lost = failure_of(reply) == ERROR_LOST;
    if (job_model->is_lost) {
        check_passed_over(client, job_model, newer);
        tally(SEEN_LOST);
    }
    if (failure_of(reply))
        return NULL;

    struct saved *saved = check_given(client, job_model, reply->restored);
    check_one_answer(worker, saved ? saved->ref.id : 0);
    if (!saved) {
        require(!find_backup(job_model, client->asked_ms),
                "no silent fresh start: %s is told that nothing is saved", client->name);
        return NULL;
    }
    require(!saved->is_released || saved->changed_ms >= client->asked_ms,
            "one answer: %s resumes a run that has ended", client->name);
    check_own_shard(worker, saved, reply->restored->own_shard);
    newer.above = saved->ref.id;
    if (check_passed_over(client, job_model, newer)) {
        require(worker->was_warned, "one answer: %s falls back, and is not told", client->name);
        tally(SEEN_FALLBACK);
    }
    tally(SEEN_RESTORE);
    if (saved->launch->world_size != worker->launch->world_size)
        tally(SEEN_RESHARDING);
    return saved;
}
