#include "tests/sim/archive.h"

#include "tests/sim/agenda.h"
#include "tests/sim/chance.h"
#include "tests/sim/disk.h"
#include "tests/sim/plan.h"
#include "tests/sim/tally.h"
#include "tests/sim/trace.h"

enum {
    /* Real ids are odd. */
    SECOND_CATALOG = 2,
    SECOND_NODE = 4,
    FOREIGN_LABEL = 6,
};

static struct {
    int64_t until_ms;
    int64_t renewed_ms; /* when either cluster last added a lease */
    bool is_running;
} second;

static bool is_mounted(const struct host *host)
{
    return now_ms() >= host->unmounted_until_ms && now_ms() >= host->foreign_until_ms;
}

struct archive_id archive_find(const struct host *host)
{
    const struct disk *archive = disk_archive();
    if (now_ms() < host->foreign_until_ms)
        return (struct archive_id){SECOND_CATALOG, FOREIGN_LABEL};
    return is_mounted(host)
               ? (struct archive_id){archive->catalog, archive->label, archive->generation}
               : (struct archive_id){0};
}

void archive_see_use(const struct host *host)
{
    require(is_mounted(host) && disk_archive()->catalog != SECOND_CATALOG,
            "foreign data: %s uses an archive that is not its cluster's", host->name);
}

static void add_lease(const struct archive_lease *lease)
{
    archive_leases_add(&disk_archive()->leases, lease);
    second.renewed_ms = now_ms();
}

static void remove_leases(uint64_t serial, uint64_t catalog)
{
    struct archive_leases *leases = &disk_archive()->leases;
    for (size_t i = leases->count; i-- > 0;)
        if (leases->items[i].serial == serial || leases->items[i].catalog == catalog)
            leases->items[i] = leases->items[--leases->count];
}

static int64_t lease_ms(void)
{
    return 6 * plan.failure_timeout_ms;
}

static void claim(const struct host *host, struct task *task)
{
    struct disk *archive = disk_archive();
    struct ownership_work *work = &task->ownership;
    if (task->cancelled) {
        error_set(&task->error, ERROR_UNAVAILABLE, "the claim was cancelled");
        return;
    }
    if (!archive_id_check_claim(task->archive, work->id.catalog, archive_find(host), &task->error))
        return;
    /* An operator may ask for that one. Here it is read-only. */
    if (!is_mounted(host) && host->was_asked_to_rebuild) {
        error_set(&task->error, ERROR_UNAVAILABLE, "the archive is read-only");
        return;
    }
    require(is_mounted(host), "foreign data: %s claims what is not the archive", host->name);
    if (archive->catalog != work->id.catalog) {
        if (!archive_leases_check_claim(&archive->leases, &work->others, work->id.catalog,
                                        &task->error))
            return;
        require(archive->catalog != SECOND_CATALOG || !second.is_running,
                "foreign data: %s takes the archive from a cluster that is alive", host->name);
        add_lease(&work->own);
        archive->generation += archive->catalog != 0;
        if (archive->catalog)
            tally(SEEN_TAKEOVER);
        archive->catalog = work->id.catalog;
    }
    archive->label = archive->label ? archive->label : work->id.label;
    work->id = archive_find(host);
}

static void renew(const struct host *host, struct task *task)
{
    const struct ownership_work *work = &task->ownership;
    if (work->own.serial &&
        !archive_id_check_use(task->archive, true, archive_find(host), &task->error))
        return;
    if (work->own.serial) {
        archive_see_use(host);
        add_lease(&work->own);
    }
    for (size_t i = 0; is_mounted(host) && i < work->others.count; i++)
        remove_leases(work->others.items[i].serial, 0);
}

void archive_own(const struct host *host, struct task *task)
{
    const struct archive_leases *leases = &disk_archive()->leases;
    if (task->kind == TASK_ARCHIVE_CLAIM) {
        claim(host, task);
    } else if (task->kind == TASK_ARCHIVE_LEASE) {
        renew(host, task);
    } else {
        task->ownership.id = archive_find(host);
        for (size_t i = 0; is_mounted(host) && i < leases->count; i++)
            archive_leases_add(&task->ownership.others, &leases->items[i]);
    }
}

static void step_second_cluster(void *unused)
{
    struct disk *archive = disk_archive();
    if (now_ms() >= second.until_ms) {
        second.is_running = false;
        if (chance_one_in(2))
            remove_leases(0, SECOND_CATALOG);
        return;
    }
    if (archive->catalog != SECOND_CATALOG && now_ms() - second.renewed_ms >= lease_ms()) {
        trace("fault", "the second cluster takes the archive");
        archive->catalog = SECOND_CATALOG;
        archive->generation++;
        tally(SEEN_LOST_ARCHIVE);
    }
    if (archive->catalog == SECOND_CATALOG) {
        remove_leases(0, SECOND_CATALOG);
        add_lease(&(struct archive_lease){SECOND_NODE, SECOND_CATALOG, chance_bits() | 1,
                                          (uint64_t)lease_ms(), "second"});
    }
    int64_t next_ms = now_ms() + plan.failure_timeout_ms;
    agenda_add(next_ms < second.until_ms ? next_ms : second.until_ms, NULL, step_second_cluster,
               unused);
}

void archive_start_second_cluster(int64_t until_ms)
{
    second.until_ms = later_of(second.until_ms, until_ms);
    if (!second.is_running)
        agenda_add(now_ms(), NULL, step_second_cluster, NULL);
    second.is_running = true;
}
