#include <inttypes.h>

#include "common/scope.h"
#include "tests/sim/agenda.h"
#include "tests/sim/catalog.h"
#include "tests/sim/chance.h"
#include "tests/sim/faults.h"
#include "tests/sim/holdings.h"
#include "tests/sim/scenario.h"
#include "tests/sim/trace.h"
#include "tests/sim/visitor.h"
#include "tests/sim/worker.h"

enum {
    /* Many times what anything should take once the faults have stopped. */
    PATIENCE_MS = 90 * 1000
};

static bool all_clients_have_ended(void)
{
    return !clients_find_running();
}

static void await_clients(void)
{
    require(agenda_await(all_clients_have_ended, PATIENCE_MS), "no hang: %s is still waiting",
            clients_find_running()->name);
}

static bool has_problem(const struct daemon *daemon)
{
    SCOPED(stats_clear) struct stats stats = core_stats(daemon->core);
    return stats.problem.code || stats.archive_problem.code || stats.disk_problem.code;
}

static const struct host *find_host_not_serving(void)
{
    for (size_t i = 0; i < plan.host_count; i++) {
        const struct host *host = host_at(i);
        if (!host->daemon || !host->daemon->ready || host->daemon->stopping ||
            host->disk->mode == PB__NODE_MODE__GONE || has_problem(host->daemon))
            return host;
    }
    return NULL;
}

static bool all_hosts_serve(void)
{
    return !find_host_not_serving();
}

/* A node learns that another is back when its next probe is answered. */
static void await_calm(void)
{
    await_clients();
    require(agenda_await(all_hosts_serve, PATIENCE_MS), "no hang: %s is not serving",
            find_host_not_serving()->name);
    agenda_run_until(now_ms() + 2 * plan.failure_timeout_ms);
}

/* Some jobs get the time to expire. After that, no setting may stand in the way of progress. */
static void relent(void)
{
    struct tuning tuning = plan.tuning;
    if (tuning.expire_after_ms)
        agenda_run_until(now_ms() +
                         chance_between(0, tuning.expire_after_ms + tuning.repair_after_ms));
    tuning.expire_after_ms = 0;
    tuning.quota = (struct quota){0};
    hosts_retune(tuning);
}

static uint32_t possible_copies(uint32_t wanted, bool only_durable)
{
    uint32_t active = 0;
    for (size_t i = 0; i < plan.host_count; i++)
        active += host_at(i)->disk->mode == PB__NODE_MODE__ACTIVE &&
                  !(only_durable && host_at(i)->disk->is_volatile);
    return active < wanted ? active : wanted;
}

static const struct saved *find_short_of_copies(void)
{
    for (size_t i = 0; i < plan.job_count; i++) {
        for (size_t j = 0; j < job_model_at(i)->saved_count; j++) {
            const struct saved *saved = job_model_at(i)->saved[j];
            const Pb__CommitRecord *record = saved->record;
            if (saved->listed && !saved->destroyed && !record->pruned &&
                record->condition == PB__CONDITION__GOOD &&
                (holdings_count_copies(saved, false) < possible_copies(record->copies, false) ||
                 holdings_count_copies(saved, true) < possible_copies(record->copies, true)))
                return saved;
        }
    }
    return NULL;
}

static bool all_have_their_copies(void)
{
    return !find_short_of_copies();
}

/* Reconciles read no files, so it takes a verify to find what is corrupt. */
static void await_copies(void)
{
    trace("scenario", "the copies must come back");
    for (size_t i = 0; i < plan.job_count && !all_have_their_copies(); i++)
        visitor_verify(job_model_at(i));
    await_clients();
    require(agenda_await(all_have_their_copies, PATIENCE_MS),
            "progress: checkpoint %" PRIu64 " does not regain its copies",
            find_short_of_copies()->ref.id);
}

static const struct worker *run_plain_launch(struct job_model *job_model, bool fresh)
{
    struct launch *launch = launch_new(job_model, 1 + chance_below(MOST_RANKS), 1);
    launch->fresh = fresh;
    launch->least_copies = possible_copies(2, false) ? possible_copies(2, false) : 1;
    launch_start(launch, 0);
    await_clients();
    const struct worker *casualty = launch_casualty(launch);
    require(casualty || launch->steps[0].saved, "progress: a save is not committed");
    return casualty;
}

static void check_progress(struct job_model *job_model)
{
    trace("scenario", "a launch must succeed");
    const struct worker *casualty = run_plain_launch(job_model, false);
    if (casualty && job_model->is_lost)
        casualty = run_plain_launch(job_model, true);
    require(!casualty, "progress: %s fails with %s, though all is well", casualty->client.name,
            error_code_name(casualty->error));
}

/* What all have handed over outlives them, a daemon that is stopped, and the next launch. */
static void try_short_grace(struct job_model *job_model)
{
    trace("scenario", "a save must outlive its workers");
    struct launch *launch = launch_new(job_model, 1 + chance_below(MOST_RANKS), 1);
    launch->has_short_grace = true;
    launch->steps[0].snapshot = chance_one_in(2);
    launch_start(launch, 0);
    for (int64_t end_ms = now_ms() + PATIENCE_MS; !launch_is_over(launch) && now_ms() < end_ms;)
        agenda_run_until(now_ms() + 1);
    if (chance_one_in(2)) {
        host_stop(host_any(), 0);
        agenda_run_until(now_ms());
        await_calm();
    }
    agenda_run_until(now_ms() + plan.message_ms);
    check_progress(job_model);
    require(launch->steps[0].saved, "no lost error: a save that all had handed over is dropped");
    tally(SEEN_SHORT_GRACE);
}

static uint32_t handed_by_all(const struct launch *launch)
{
    uint32_t steps = UINT32_MAX;
    for (uint32_t rank = 0; rank < launch->world_size; rank++)
        steps &= launch->workers[rank]->handed;
    return steps;
}

/* The ranks drift apart, and are killed one by one at any moment. No timer helps. */
static void try_staged_crash(struct job_model *job_model)
{
    trace("scenario", "a crash must cost no step that all have staged");
    struct launch *launch = launch_new(job_model, 1 + chance_below(MOST_RANKS), MOST_STEPS);
    launch_stage(launch, PATIENCE_MS);
    launch->has_short_grace = true;
    for (size_t i = 0; i < MOST_STEPS; i++)
        launch->steps[i].snapshot = true;
    launch_start(launch, 0);
    agenda_run_until(now_ms() + chance_between(0, MOST_STEPS * plan.step_ms));
    for (uint32_t i = 0, first = chance_below(MOST_RANKS); i < launch->world_size; i++) {
        client_end(&launch->workers[(first + i) % launch->world_size]->client);
        agenda_run_until(now_ms() + chance_between(0, plan.step_ms));
    }
    agenda_run_until(now_ms() + plan.message_ms);
    check_progress(job_model);
    uint32_t steps = handed_by_all(launch);
    require(!steps || launch->steps[31 - __builtin_clz(steps)].saved,
            "no lost error: the last step that all had staged is dropped");
}

/* Nothing may start afresh before the rebuild, nor be lost or revived by it. */
static void try_rebuild(struct job_model *job_model)
{
    trace("scenario", "a lost catalog must be rebuilt");
    struct launch *launch = launch_new(job_model, 1 + chance_below(MOST_RANKS), 3);
    launch_start(launch, 0);
    agenda_run_until(now_ms() + chance_between(0, 3 * plan.step_ms));
    if (chance_one_in(2)) {
        /* No index tells of that commit. */
        for (size_t count = job_model->saved_count;
             job_model->saved_count == count && !launch_is_over(launch);)
            agenda_run_until(now_ms() + 1);
        host_crash(launch->workers[0]->client.host, 0);
    }
    trace("fault", "the catalog is lost");
    catalog_lose();
    agenda_run_until(now_ms() + chance_between(1, 2) * plan.failure_timeout_ms);
    if (chance_one_in(2))
        launch_start(launch_new(job_model, 1 + chance_below(MOST_RANKS), 1), 0);
    agenda_run_until(now_ms() + plan.failure_timeout_ms);
    /* An operator need not ask for it, and may. */
    bool succeeded = false;
    if (chance_one_in(4))
        visitor_rebuild(&succeeded);
    await_calm();
    require(!job_model->awaits_rebuild, "progress: the catalog is not rebuilt");
    check_progress(job_model);
    tally(SEEN_REBUILD);
}

static const char *find_leftover_on(const struct disk *disk)
{
    static struct layout_name name;
    list_each (struct temp_dir, temp_dir, &disk->temp_dirs, link)
        if (!temp_dir->stuck)
            return temp_dir->name.text;
    list_each (struct directory, directory, &disk->directories, link) {
        const struct saved *saved = job_model_find(job_model_at(directory->job), directory->ref);
        if (!saved || !saved->listed || (saved->record->pruned && disk != disk_archive()) ||
            !holdings_is_current(saved, disk, directory)) {
            name = layout_checkpoint(directory->ref);
            return name.text;
        }
    }
    return NULL;
}

/* Sets `where`, too. */
static const char *find_leftover(const char **where)
{
    for (size_t i = 0; i <= plan.host_count; i++) {
        const struct disk *disk = i < plan.host_count ? host_at(i)->disk : disk_archive();
        *where = disk->name;
        if (i < plan.host_count && host_at(i)->daemon->mapped_slots)
            return "snapshot memory";
        if (find_leftover_on(disk))
            return find_leftover_on(disk);
    }
    return NULL;
}

static bool all_is_clean(void)
{
    return !find_leftover(&(const char *){NULL});
}

static void await_cleanup(void)
{
    trace("scenario", "the leftover must go");
    agenda_await(all_is_clean, PATIENCE_MS);
    const char *where;
    const char *leftover = find_leftover(&where);
    require(!leftover, "no leftovers: %s stays on %s", leftover, where);
}

static bool all_have_stopped(void)
{
    for (size_t i = 0; i < plan.host_count; i++)
        if (host_at(i)->daemon)
            return false;
    return true;
}

void scenario_stop_all(void)
{
    for (size_t i = 0; i < plan.host_count; i++)
        if (host_at(i)->daemon)
            host_stop(host_at(i), -1);
    require(agenda_await(all_have_stopped, PATIENCE_MS), "no hang: a daemon does not stop");
}

/* All daemons are told to stop right after a job's end, and must leave its last save archived. */
static void try_last_save(void)
{
    trace("scenario", "a stop must archive the last save");
    struct tuning tuning = plan.tuning;
    tuning.expire_after_ms = 0;
    tuning.quota = (struct quota){0};
    tuning.stop_timeout_ms = PATIENCE_MS;
    hosts_retune(tuning);
    struct job_model *job_model = job_model_at(0);
    check_progress(job_model);
    scenario_stop_all();
    const struct saved *last = job_model->saved[job_model->saved_count - 1];
    require(!last->listed || last->record->archival == PB__ARCHIVAL__ARCHIVED,
            "no lost error: checkpoint %" PRIu64 " is not archived at a stop", last->ref.id);
}

void scenario_storm(void)
{
    plan_draw();
    history_begin();
    hosts_create();
    for (size_t i = 0; i < plan.host_count; i++)
        host_start(host_at(i));
    /* Mostly, the faults wait until the new catalog has opened. */
    agenda_run_until(chance_one_in(8) ? 0 : plan.failure_timeout_ms);

    int64_t until_ms = now_ms() + plan.storm_ms;
    faults_begin(until_ms);
    visitors_begin(until_ms);
    for (size_t i = 0; i < plan.job_count; i++)
        launch_supervise(job_model_at(i), until_ms);
    agenda_run_until(until_ms);
    agenda_run_until(faults_over_ms());

    trace("scenario", "the faults are over");
    await_calm();
    relent();
    await_copies();
    for (size_t i = 0; i < plan.job_count; i++)
        check_progress(job_model_at(i));
    if (chance_one_in(8))
        try_short_grace(job_model_at(0));
    if (chance_one_in(4))
        try_staged_crash(job_model_at(0));
    if (chance_one_in(8))
        try_rebuild(job_model_at(0));
    await_cleanup();
    if (plan.has_archive)
        try_last_save();
    else
        scenario_stop_all();
}
