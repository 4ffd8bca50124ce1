#include "tests/sim/faults.h"

#include "tests/sim/agenda.h"
#include "tests/sim/archive.h"
#include "tests/sim/catalog.h"
#include "tests/sim/chance.h"
#include "tests/sim/history.h"
#include "tests/sim/links.h"
#include "tests/sim/trace.h"
#include "tests/sim/worker.h"

static struct {
    int64_t until_ms, over_ms, stalled_until_ms;
    enum occasion sudden[SUDDEN_FAULT_COUNT]; /* the kinds that this run has */
    size_t sudden_count;
    uint32_t odds[FAULT_COUNT]; /* of the others */
    uint32_t activity_odds;
    int64_t mean_gap_ms;
    bool has_moved_addresses;
} storm;

int64_t faults_over_ms(void)
{
    return later_of(storm.over_ms, storm.until_ms);
}

bool faults_have_stalled_since(int64_t since_ms)
{
    return storm.stalled_until_ms > since_ms;
}

int64_t fault_duration(void)
{
    int64_t timeout_ms = plan.failure_timeout_ms;
    const int64_t longest_ms[] = {timeout_ms / 20, timeout_ms / 2, 2 * timeout_ms, 4 * timeout_ms};
    int64_t duration_ms = chance_between(1, longest_ms[chance_below(4)]);
    storm.over_ms = later_of(storm.over_ms, now_ms() + duration_ms);
    return duration_ms;
}

/* Returns when it ends. */
static int64_t stall(void)
{
    int64_t until_ms = now_ms() + fault_duration();
    storm.stalled_until_ms = later_of(storm.stalled_until_ms, until_ms);
    return until_ms;
}

bool fault_befalls(enum occasion fault)
{
    if (now_ms() >= storm.until_ms || !chance_one_in(storm.odds[fault]))
        return false;
    trace("fault", "one of the %s", tally_name(fault));
    tally(fault);
    return true;
}

int64_t fault_delay(enum occasion fault)
{
    return fault_befalls(fault) ? stall() - now_ms() : 0;
}

static struct launch *any_launch(void)
{
    return job_model_last_launch(job_model_at(chance_below(plan.job_count)));
}

/* Of a job's last launch, and on that host if it can be. NULL if it has ended. */
static struct client *any_worker(const struct host *host)
{
    const struct launch *launch = any_launch();
    if (!launch)
        return NULL;
    struct client *client = &launch->workers[chance_below(launch->world_size)]->client;
    for (uint32_t rank = 0; rank < launch->world_size && client->host != host; rank++)
        if (launch->workers[rank]->client.host == host)
            client = &launch->workers[rank]->client;
    return client->ended ? NULL : client;
}

static bool kill_worker(struct host *host)
{
    struct client *worker = any_worker(host);
    if (worker)
        client_end(worker);
    return worker;
}

static bool kill_launch(struct host *host)
{
    struct client *worker = any_worker(host);
    if (worker)
        launch_kill(worker_of(worker)->launch);
    return worker;
}

static void suspend(struct client *client, int64_t until_ms)
{
    trace(client->name, "is suspended until %.3f", (double)until_ms / 1000);
    client->awake_ms = later_of(client->awake_ms, until_ms);
}

static bool suspend_worker(struct host *host)
{
    struct client *worker = any_worker(host);
    if (worker)
        suspend(worker, now_ms() + fault_duration());
    return worker;
}

static void block_all(const struct host *host, int64_t until_ms)
{
    trace(host->name, "is cut off until %.3f", (double)until_ms / 1000);
    for (size_t i = 0; i < plan.host_count; i++) {
        links_block(host, host_at(i), until_ms);
        links_block(host_at(i), host, until_ms);
    }
}

static void freeze_until(struct host *host, int64_t until_ms)
{
    trace(host->name, "is frozen");
    host->daemon->awake_ms = later_of(host->daemon->awake_ms, until_ms);
    block_all(host, until_ms);
}

static void launch_again(void *job_model)
{
    if (now_ms() < storm.until_ms)
        launch_any(job_model);
}

/* It wakes after the next has begun. If its coordinator slept too, that has not heard of it. */
static bool make_launch_stale(struct host *host)
{
    struct client *worker = any_worker(host);
    if (!worker)
        return false;
    const struct launch *launch = worker_of(worker)->launch;
    int64_t until_ms = now_ms() + 3 * plan.failure_timeout_ms;
    storm.over_ms = later_of(storm.over_ms, until_ms);
    for (uint32_t rank = 0; rank < launch->world_size; rank++)
        suspend(&launch->workers[rank]->client, until_ms);
    struct host *coordinator = launch->workers[0]->client.host;
    if (coordinator->daemon && chance_one_in(2)) {
        storm.stalled_until_ms = later_of(storm.stalled_until_ms, until_ms);
        freeze_until(coordinator, until_ms);
    }
    agenda_add(now_ms() + chance_between(0, 2 * plan.failure_timeout_ms), NULL, launch_again,
               launch->job_model);
    return true;
}

static bool launch_second(struct host *host)
{
    struct client *worker = any_worker(host);
    if (worker)
        launch_any(worker_of(worker)->launch->job_model);
    return worker;
}

static bool drop_connection(struct host *host)
{
    struct client *worker = any_worker(host);
    if (!worker || !worker->socket)
        return false;
    client_drop_connection(worker);
    return true;
}

static bool crash(struct host *host)
{
    host_crash(host, fault_duration());
    return true;
}

static bool cut_power(struct host *host)
{
    clients_end_on(host);
    host_cut_power(host, stall() - now_ms());
    return true;
}

static bool restart(struct host *host)
{
    host_stop(host, fault_duration());
    return true;
}

static bool freeze(struct host *host)
{
    freeze_until(host, stall());
    return true;
}

/* A node that is both wiped and given another address has to be forgotten by an operator. */
static bool wipe(struct host *host)
{
    if (storm.has_moved_addresses)
        return false;
    cut_power(host);
    struct disk *old = host->disk;
    old->wiped = true;
    host->disk = disk_new(host->name);
    host->disk->is_volatile = old->is_volatile;
    return true;
}

static bool corrupt_part(struct host *host)
{
    struct part *part =
        disk_any_part(plan.has_archive && chance_one_in(4) ? disk_archive() : host->disk);
    if (part)
        part->state = PART_CORRUPT;
    return part;
}

static bool make_part_vanish(struct host *host)
{
    struct part *part = disk_any_part(host->disk);
    if (part)
        part->state = PART_VANISHED;
    return part;
}

static bool partition(struct host *host)
{
    const struct host *other = host_any();
    int64_t until_ms = stall();
    if (other == host) {
        block_all(host, until_ms);
        if (chance_one_in(2))
            catalog_cut_off(host, until_ms);
    } else {
        trace(host->name, "is cut off from %s until %.3f", other->name, (double)until_ms / 1000);
        links_block(host, other, until_ms);
        links_block(other, host, until_ms);
    }
    return true;
}

static bool partition_one_way(struct host *host)
{
    const struct host *other = host_any();
    if (other == host)
        return false;
    int64_t until_ms = stall();
    trace(host->name, "is not heard by %s until %.3f", other->name, (double)until_ms / 1000);
    links_block(host, other, until_ms);
    return true;
}

static bool reset_link(struct host *host)
{
    return links_reset_any(host->daemon);
}

static bool cut_off_catalog(struct host *host)
{
    int64_t until_ms = stall();
    bool for_all = chance_one_in(2);
    for (size_t i = 0; i < plan.host_count; i++)
        if (for_all || host_at(i) == host)
            catalog_cut_off(host_at(i), until_ms);
    return true;
}

/* Before the catalog has had an archive, nothing could tell the bare directory from a new one. */
static bool unmount_archive(struct host *host)
{
    if (!disk_has_job(disk_archive(), 0))
        return false;
    host->unmounted_until_ms = later_of(host->unmounted_until_ms, stall());
    return chance_one_in(2) || restart(host);
}

static bool mount_foreign_archive(struct host *host)
{
    if (!disk_has_job(disk_archive(), 0))
        return false;
    host->foreign_until_ms = later_of(host->foreign_until_ms, stall());
    return chance_one_in(2) || restart(host);
}

/* In some runs, all nodes lose the archive for longer than their leases last. */
static bool start_second_cluster(struct host *host)
{
    (void)host;
    if (!disk_has_job(disk_archive(), 0))
        return false;
    int64_t back_ms = now_ms() + 8 * plan.failure_timeout_ms;
    int64_t until_ms = back_ms + chance_between(0, 4 * plan.failure_timeout_ms);
    bool is_cut_off = chance_one_in(2);
    for (size_t i = 0; is_cut_off && i < plan.host_count; i++)
        host_at(i)->unmounted_until_ms = later_of(host_at(i)->unmounted_until_ms, back_ms);
    archive_start_second_cluster(until_ms);
    storm.over_ms = later_of(storm.over_ms, until_ms + 8 * plan.failure_timeout_ms);
    storm.stalled_until_ms = storm.over_ms;
    return true;
}

static bool hang_disk(struct host *host)
{
    host->hung_until_ms = later_of(host->hung_until_ms, later_of(stall(), stall()));
    return true;
}

/* The host is made anew from an image of another, which was taken before that had any job. */
static bool clone_node(struct host *host)
{
    const struct host *original = host_any();
    if (original == host || original->disk->is_clone || !original->disk->is_registered ||
        storm.has_moved_addresses)
        return false;
    wipe(host);
    host->disk->node = original->disk->node;
    host->disk->catalog = original->disk->catalog;
    host->disk->is_clone = true;
    return true;
}

/* Each keeps its disk. */
static bool swap_addresses(struct host *host)
{
    struct host *other = host_any();
    for (size_t i = 0; i < plan.host_count; i++)
        if (host_at(i)->disk->is_clone || !host_at(i)->disk->is_registered)
            return false;
    if (other == host || !other->daemon)
        return false;
    cut_power(host);
    cut_power(other);
    char address[sizeof host->address];
    text_copy(address, sizeof address, host->address);
    text_copy(host->address, sizeof address, other->address);
    text_copy(other->address, sizeof address, address);
    storm.has_moved_addresses = true;
    return true;
}

static void set_clock_back(void *host)
{
    ((struct host *)host)->clock_jump_ms = 0;
}

/* Only a jump ahead could make anything older, and it is undone before long. */
static bool jump_clock(struct host *host)
{
    host->clock_jump_ms = CLOCK_JUMP_MS;
    agenda_add(now_ms() + fault_duration(), NULL, set_clock_back, host);
    return true;
}

/* Each gets a host with a daemon, and returns false if it has found nothing to strike. */
static bool (*const strikes[SUDDEN_FAULT_COUNT])(struct host *host) = {
    [FAULT_KILLED_WORKER] = kill_worker,
    [FAULT_KILLED_LAUNCH] = kill_launch,
    [FAULT_SUSPENDED_WORKER] = suspend_worker,
    [FAULT_STALE_LAUNCH] = make_launch_stale,
    [FAULT_SECOND_LAUNCH] = launch_second,
    [FAULT_DROPPED_CONNECTION] = drop_connection,
    [FAULT_CRASH] = crash,
    [FAULT_POWER_CUT] = cut_power,
    [FAULT_RESTART] = restart,
    [FAULT_FREEZE] = freeze,
    [FAULT_WIPE] = wipe,
    [FAULT_CORRUPT_PART] = corrupt_part,
    [FAULT_VANISHED_PART] = make_part_vanish,
    [FAULT_PARTITION] = partition,
    [FAULT_ONE_WAY_PARTITION] = partition_one_way,
    [FAULT_RESET_LINK] = reset_link,
    [FAULT_CATALOG_OUTAGE] = cut_off_catalog,
    [FAULT_UNMOUNTED_ARCHIVE] = unmount_archive,
    [FAULT_FOREIGN_ARCHIVE] = mount_foreign_archive,
    [FAULT_SECOND_CLUSTER] = start_second_cluster,
    [FAULT_HUNG_DISK] = hang_disk,
    [FAULT_CLONE] = clone_node,
    [FAULT_SWAPPED_ADDRESSES] = swap_addresses,
    [FAULT_CLOCK_JUMP] = jump_clock,
};

static void strike(void *subject)
{
    struct host *host = subject;
    if (now_ms() >= storm.until_ms || !storm.sudden_count || !host->daemon)
        return;
    enum occasion fault = storm.sudden[chance_below(storm.sudden_count)];
    if (!strikes[fault](host))
        return;
    trace("fault", "that was one of the %s, at %s", tally_name(fault), host->name);
    tally(fault);
    history_see_damage();
}

static void strike_blindly(void *unused)
{
    strike(host_any());
    if (now_ms() < storm.until_ms)
        agenda_add(now_ms() + chance_between(0, 2 * storm.mean_gap_ms), NULL, strike_blindly,
                   unused);
}

void faults_notice_activity(struct host *host)
{
    if (now_ms() < storm.until_ms && chance_one_in(storm.activity_odds))
        agenda_add(now_ms() + chance_between(0, plan.message_ms), NULL, strike,
                   chance_one_in(3) ? host_any() : host);
}

void faults_begin(int64_t until_ms)
{
    storm.until_ms = until_ms;
    uint32_t rarity = 2 + chance_below(6);
    for (enum occasion fault = 0; fault < FAULT_COUNT; fault++) {
        if (!chance_one_in(rarity))
            continue;
        /* Swaps are few beside messages and tasks. */
        if (fault >= FAULT_LOST_REPLY)
            storm.odds[fault] = 3 + chance_below(20);
        else if (fault >= SUDDEN_FAULT_COUNT)
            storm.odds[fault] = 20 + chance_below(200);
        else
            storm.sudden[storm.sudden_count++] = fault;
    }
    storm.activity_odds = 40 + chance_below(300);
    storm.mean_gap_ms = chance_between(500, 5000);
    agenda_add(now_ms() + storm.mean_gap_ms, NULL, strike_blindly, NULL);
}
