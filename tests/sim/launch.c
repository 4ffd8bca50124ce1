#include "tests/sim/launch.h"

#include <string.h>

#include "proto/protocol.h"
#include "tests/sim/agenda.h"
#include "tests/sim/chance.h"
#include "tests/sim/history.h"
#include "tests/sim/worker.h"

enum {
    SUPERVISE_EVERY_MS = 400
};

static int64_t supervised_until_ms;

struct launch *launch_new(struct job_model *job_model, uint32_t world_size, uint32_t step_count)
{
    struct launch *launch = memory_new(struct launch);
    *launch = (struct launch){
        .serial = job_model->launch_count,
        .job_model = job_model,
        .began_ms = now_ms(),
        .world_size = world_size,
        .shard_every = 1,
        .least_copies = 1,
        .backup_policy = MESSAGE(policy, .keep = 2, .metric = ""),
        .best_policy = MESSAGE(policy, .keep = 1, .keep_best = 1, .metric = "loss"),
        .step_count = step_count,
        .workers = memory_zeroed(world_size, sizeof(struct worker *)),
    };
    for (size_t i = 0; i < step_count; i++)
        launch->steps[i] = (struct step){.series = BACKUP_SERIES, .saves = true};
    array_append(job_model->launches, job_model->launch_count, launch);
    return launch;
}

void launch_stage(struct launch *launch, int64_t flush_ms)
{
    launch->backup_policy.has_flush_ms = true;
    launch->backup_policy.flush_ms = flush_ms;
    launch->best_policy.has_flush_ms = chance_one_in(2);
    launch->best_policy.flush_ms = launch->best_policy.has_flush_ms ? flush_ms : 0;
}

void launch_start(struct launch *launch, uint32_t ranks_per_host)
{
    for (uint32_t rank = 0; rank < launch->world_size; rank++)
        launch->workers[rank] = worker_start(
            launch, rank, ranks_per_host ? host_at(rank / ranks_per_host) : host_any());
}

static void draw_steps(struct launch *launch)
{
    uint32_t snapshot_odds = chance_below(3);
    bool is_plain = launch->votes || chance_one_in(2);
    for (size_t i = 0; i < launch->step_count; i++) {
        struct step *step = &launch->steps[i];
        step->saves = !launch->votes || chance_one_in(3);
        step->snapshot = chance_one_in(snapshot_odds);
        step->alone = !is_plain && chance_one_in(4);
        step->loss = chance_below(100);
        if (!is_plain && chance_one_in(3))
            step->series = BEST_SERIES;
    }
}

void launch_any(struct job_model *job_model)
{
    const struct launch *last = job_model_last_launch(job_model);
    uint32_t world_size =
        last && !chance_one_in(3) ? last->world_size : 1 + chance_below(MOST_RANKS);
    struct launch *launch = launch_new(job_model, world_size, 1 + chance_below(MOST_STEPS));
    launch->shard_every = chance_one_in(2) ? 1 : chance_below(3);
    if (chance_one_in(3))
        launch->least_copies = launch->copies =
            1 + chance_below(plan.host_count < 3 ? plan.host_count : 3);
    launch->backup_policy.keep = 1 + chance_below(3);
    launch->backup_policy.set_aside_after =
        last ? last->backup_policy.set_aside_after : chance_one_in(8);
    if (chance_one_in(2))
        launch_stage(launch, chance_between(1, MOST_STEPS * plan.step_ms));
    launch->names_shards = chance_one_in(8);
    launch->fresh = chance_one_in(job_model->is_lost ? 2 : 20);
    launch->skips_restore = chance_one_in(launch->fresh ? 2 : 30);
    launch->rejects = chance_one_in(10);
    launch->votes = chance_one_in(5);
    launch->deletes = chance_one_in(5);
    launch->finishes = chance_one_in(3);
    launch->exits_cleanly = chance_one_in(2);
    launch->stubborn = chance_one_in(2);
    draw_steps(launch);
    launch_start(launch, 0);
}

void launch_kill(struct launch *launch)
{
    for (uint32_t rank = 0; rank < launch->world_size; rank++)
        client_end(&launch->workers[rank]->client);
}

bool launch_has_part(const struct launch *launch, uint32_t part)
{
    return part == CHIEF_PART ||
           (launch->shard_every && shard_of_part(part) % launch->shard_every == 0);
}

Pb__Policy *launch_policy(struct launch *launch, const char *series)
{
    return strcmp(series, BEST_SERIES) == 0 ? &launch->best_policy : &launch->backup_policy;
}

bool launch_is_over(const struct launch *launch)
{
    for (uint32_t rank = 0; rank < launch->world_size; rank++)
        if (!launch->workers[rank]->client.ended)
            return false;
    return true;
}

const struct worker *launch_casualty(const struct launch *launch)
{
    for (uint32_t rank = 0; rank < launch->world_size; rank++) {
        const struct worker *worker = launch->workers[rank];
        if (worker->client.ended && (worker->error || !worker->has_left))
            return worker;
    }
    return NULL;
}

/* Sometimes it fails to kill what is left of a launch. */
static void supervise(void *subject)
{
    struct job_model *job_model = subject;
    if (now_ms() >= supervised_until_ms)
        return;
    struct launch *launch = job_model_last_launch(job_model);
    if (!launch || launch_is_over(launch)) {
        launch_any(job_model);
    } else if (launch_casualty(launch) && chance_one_in(2)) {
        if (!chance_one_in(4))
            launch_kill(launch);
        launch_any(job_model);
    }
    agenda_add(now_ms() + chance_between(1, 2 * SUPERVISE_EVERY_MS), NULL, supervise, job_model);
}

void launch_supervise(struct job_model *job_model, int64_t until_ms)
{
    supervised_until_ms = until_ms;
    agenda_add(now_ms(), NULL, supervise, job_model);
}
