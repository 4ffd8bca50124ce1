#include <stdio.h>
#include <time.h>

#include "daemon/model/membership.h"
#include "tests/sim/agenda.h"
#include "tests/sim/catalog.h"
#include "tests/sim/history.h"
#include "tests/sim/links.h"
#include "tests/sim/scenario.h"
#include "tests/sim/trace.h"
#include "tests/sim/worker.h"

enum {
    CATALOG_ID = 1,
    STEP_MS = 4000,
    CHIEF_DELAY_MS = 500,
    /* The first makes the links, and the third is the first to prune. */
    STEPS = 3,
    PATIENCE_MS = 60 * 1000,
    /* The default. */
    REPAIR_AFTER_MS = 60 * 1000,
};

static void execute(struct query *swap, struct membership *membership)
{
    catalog_execute(swap);
    require(!swap->error.code, "%s", swap->error.text);
    membership->version = swap->revision;
    query_free(swap);
}

/* The cluster starts again: new nodes register one by one, which takes too long with so many. */
static void enrol_all(void)
{
    struct membership membership = {.catalog = CATALOG_ID};
    execute(membership_create(CATALOG_ID), &membership);
    execute(membership_open(&membership), &membership);
    for (size_t i = 0; i < plan.host_count; i++) {
        struct host *host = host_at(i);
        host->disk->catalog = CATALOG_ID;
        struct query *swap = membership_change(&membership);
        membership_put(swap, &(Pb__NodeRecord)MESSAGE(node_record, .format = RECORD_FORMAT,
                                                      .node = host->disk->node, .name = host->name,
                                                      .address = host->name, .domain = "",
                                                      .rebuild_reason = ""));
        execute(swap, &membership);
    }
}

static bool all_are_ready(void)
{
    for (size_t i = 0; i < plan.host_count; i++)
        if (!host_at(i)->daemon->ready)
            return false;
    return true;
}

static bool launch_has_ended(void)
{
    return launch_is_over(job_model_last_launch(job_model_at(0)));
}

static size_t awaited_commits;

static bool has_committed(void)
{
    return job_model_at(0)->saved_count >= awaited_commits ||
           launch_casualty(job_model_last_launch(job_model_at(0)));
}

/* Until all that follows from the commit is over, and before the next save begins. */
static void await_commit(size_t count)
{
    awaited_commits = count;
    require(agenda_await(has_committed, PATIENCE_MS), "progress: a save is not committed");
    agenda_run_until(now_ms() + STEP_MS / 4);
}

static void await_end(void)
{
    require(agenda_await(launch_has_ended, PATIENCE_MS), "no hang: a launch does not end");
    const struct worker *casualty = launch_casualty(job_model_last_launch(job_model_at(0)));
    require(!casualty, "progress: %s fails with %s", casualty->client.name,
            error_code_name(casualty->error));
}

struct spending {
    double messages, bytes, catalog_bytes;
};

/* Prints and returns what has been spent since the last call. */
static struct spending account(const char *phase)
{
    static struct traffic traffic;
    static uint64_t catalog_bytes;
    static clock_t cpu;
    struct spending spent = {(double)(links_traffic().messages - traffic.messages),
                             (double)(links_traffic().bytes - traffic.bytes),
                             (double)(catalog_bytes_read() - catalog_bytes)};
    printf("%6zu %6zu  %-8s %9.0f %12.0f %14.0f %8.2f\n", plan.host_count,
           plan.host_count * RANKS_PER_NODE, phase, spent.messages, spent.bytes,
           spent.catalog_bytes, (double)(clock() - cpu) / CLOCKS_PER_SEC);
    fflush(stdout);
    traffic = links_traffic();
    catalog_bytes = catalog_bytes_read();
    cpu = clock();
    return spent;
}

/* Until just before the first save. */
static void await_training(void)
{
    agenda_run_until(now_ms() + STEP_MS * 3 / 4);
    const struct launch *launch = job_model_last_launch(job_model_at(0));
    for (uint32_t rank = 0; rank < launch->world_size; rank++)
        require(launch->workers[rank]->restores, "progress: rank %u does not start", rank);
}

/*
 * The chief comes last, which costs most: the other ranks see the last record and then its own.
 * The ranks of the hosts before `first_host` run on that one.
 */
static void start_launch(uint32_t steps, size_t first_host)
{
    struct launch *launch =
        launch_new(job_model_at(0), (uint32_t)plan.host_count * RANKS_PER_NODE, steps);
    launch->least_copies = 2;
    for (uint32_t rank = 1; rank < launch->world_size; rank++) {
        size_t host = rank / RANKS_PER_NODE;
        launch->workers[rank] =
            worker_start(launch, rank, host_at(host > first_host ? host : first_host));
    }
    agenda_run_until(now_ms() + CHIEF_DELAY_MS);
    launch->workers[0] = worker_start(launch, 0, host_at(first_host));
}

/* With whatever its joins have put off. */
static void relaunch(size_t first_host)
{
    start_launch(0, first_host);
    await_end();
    agenda_run_until(now_ms() + plan.failure_timeout_ms + STEP_MS / 4);
}

static void begin_cluster(size_t nodes)
{
    plan = (struct plan){.host_count = nodes,
                         .job_count = 1,
                         .failure_timeout_ms = 5000,
                         .job_timeout_ms = 600 * 1000,
                         .tuning.repair_after_ms = REPAIR_AFTER_MS,
                         .message_ms = 2,
                         .task_ms = 20,
                         .query_ms = 5,
                         .step_ms = STEP_MS};
    history_begin();
    hosts_create();
}

struct cost scenario_scale(size_t nodes)
{
    begin_cluster(nodes);
    enrol_all();
    for (size_t i = 0; i < nodes; i++)
        host_start(host_at(i));
    require(agenda_await(all_are_ready, PATIENCE_MS), "progress: the nodes do not start");
    account("start");

    struct cost cost;
    start_launch(STEPS, 0);
    await_training();
    cost.launch_bytes = account("launch").catalog_bytes;
    await_commit(STEPS - 1);
    account("warm-up");
    await_commit(STEPS);
    cost.commit_messages = account("commit").messages;
    await_end();

    relaunch(0);
    cost.relaunch_bytes = account("relaunch").catalog_bytes;
    agenda_run_until(now_ms() + REPAIR_AFTER_MS);
    cost.idle_bytes = account("idle").catalog_bytes;
    host_crash(host_at(0), -1);
    relaunch(1);
    cost.failover_bytes = account("failover").catalog_bytes;
    scenario_stop_all();
    return cost;
}

/* Returns how many rows of jobs that has all nodes read. */
static uint64_t start_host(size_t index)
{
    uint64_t before = catalog_job_rows_read();
    host_start(host_at(index));
    agenda_run_until(now_ms() + 2 * plan.failure_timeout_ms);
    return catalog_job_rows_read() - before;
}

void scenario_newcomers(void)
{
    begin_cluster(3);
    start_host(0);
    launch_start(launch_new(job_model_at(0), 1, 1), 1);
    await_end();
    const struct saved *saved = job_model_at(0)->saved[0];
    require(saved->record->n_holdings == 1, "progress: a lone node has two copies");

    start_host(1);
    require(saved->record->n_holdings == 2, "progress: a new node gets no copy that is wanted");
    require(start_host(2) == 0, "progress: a job is read for a node that it has no use for");
    scenario_stop_all();
}
