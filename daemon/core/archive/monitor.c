/*
 * The catalog records its archive's label and generation, and each node keeps probing what it has:
 *
 *   found                          with an archive on record    with none
 *   the recorded one               ready
 *   this catalog's, unlabelled     an outage                    label it, and record that
 *   this catalog's, labelled       an outage                    record the label
 *   an empty directory             an outage                    make it an archive
 *   another catalog's              an outage                    a takeover, if the catalog is new
 *   the recorded label, but        a takeover
 *   another owner or generation
 *
 * In a takeover no job starts, since the archive may have newer checkpoints of it. A rebuild ends
 * it. After each probe, the node renews its lease.
 *
 * Release 0.1.0 had no labels. If its catalog lists anything as archived, the label 0 is recorded:
 * then an empty directory is an outage, and the first archive of this catalog gets the label.
 */
#include "daemon/core/archive/monitor.h"

#include <string.h>
#include <syslog.h>

#include "common/error.h"
#include "common/scope.h"
#include "daemon/base/memory.h"
#include "daemon/core/archive/lease_tracker.h"
#include "daemon/core/state/state.h"
#include "daemon/model/archive_owner.h"
#include "daemon/model/event.h"
#include "daemon/model/ledger.h"
#include "daemon/model/membership.h"
#include "daemon/model/query.h"
#include "daemon/model/task.h"

#define MOVE_ADVICE "or move to what is there with `epochctl rebuild --new-archive`"

enum {
    /* How long a request waits for a fresh look. */
    REFRESH_MS = 1000
};

struct archive_monitor {
    struct task *task; /* the probe, claim or renewal under way */
    bool is_task_outdated;
    bool is_releasing, has_released;
    int64_t release_by_ms;
    int64_t begun_ms, next_ms, renew_at_ms;
    bool has_failed_renewal;

    /* The last look. It holds only while the catalog records the label that it was made for. */
    bool has_probed;
    int64_t probed_ms;
    uint64_t sought_label;
    struct archive_id found;
    bool is_volatile;
    struct error error;

    /* Of a catalog that records no archive. */
    enum {
        PAST_UNKNOWN,
        PAST_AWAITED,
        PAST_UNARCHIVED,
        PAST_ARCHIVED
    } past;
    int64_t retry_at_ms;

    struct error logged;
    bool was_ready;
    uint64_t recoveries;
};

struct archive_monitor *archive_monitor_new(void)
{
    return memory_new(struct archive_monitor);
}

struct archive_id archive_recorded_id(const struct core *core)
{
    return (struct archive_id){core->catalog, core->membership->archive_label,
                               core->membership->archive_generation};
}

bool archive_has_probed(const struct core *core)
{
    const struct archive_monitor *monitor = core->archive_monitor;
    return monitor->has_probed &&
           (monitor->sought_label == core->membership->archive_label ||
            (monitor->found.label && monitor->found.label == core->membership->archive_label));
}

bool archive_is_foreign(const struct core *core)
{
    uint64_t owner = core->archive_monitor->found.catalog;
    return owner && core->membership->catalog && owner != core->membership->catalog;
}

bool archive_needs_takeover(const struct core *core)
{
    const struct membership *membership = core->membership;
    struct archive_id found = core->archive_monitor->found;
    if (!archive_has_probed(core) || !found.catalog || !membership->catalog)
        return false;
    bool is_recorded = membership->archive_label && found.label == membership->archive_label;
    if (archive_is_foreign(core))
        return is_recorded || (!membership->open && !membership->archive_label);
    return found.generation != membership->archive_generation &&
           (is_recorded || !membership->archive_label);
}

enum owner_state archive_check_owner(const struct core *core, struct error *error)
{
    const char *node = "";
    enum owner_state state =
        archive_is_foreign(core) ? lease_tracker_owner(core, &node) : OWNER_GONE;
    if (state == OWNER_ALIVE)
        error_set(error, ERROR_UNAVAILABLE,
                  "the archive %s belongs to another cluster, whose node %s is running; give each "
                  "cluster its own archive, or stop that one",
                  core->settings.archive, node);
    if (state == OWNER_SILENT)
        error_set(error, ERROR_UNAVAILABLE,
                  "the archive %s belongs to another catalog, and is taken over once its node %s "
                  "has been silent for the length of a lease, by default 30 s",
                  core->settings.archive, node);
    return state;
}

bool archive_is_missing(const struct core *core)
{
    const struct archive_monitor *monitor = core->archive_monitor;
    return !core->settings.archive ||
           (archive_has_probed(core) && !monitor->error.code &&
            !archive_check_found(core, monitor->found, &(struct error){0}));
}

bool archive_is_in_memory(const struct core *core)
{
    return core->archive_monitor->is_volatile;
}

bool archive_fail_empty(const struct core *core, struct error *error)
{
    if (core->settings.archive && *core->settings.archive != '/')
        return fail(error, ERROR_UNAVAILABLE,
                    "the cluster has an archive, and node %s finds nothing at %s; correct that "
                    "address, " MOVE_ADVICE,
                    core->settings.node_name, core->settings.archive);
    return fail(error, ERROR_UNAVAILABLE,
                "the cluster has an archive, and node %s has an empty directory in its place; "
                "mount the archive, " MOVE_ADVICE,
                core->settings.node_name);
}

bool archive_check_found(const struct core *core, struct archive_id found, struct error *error)
{
    const struct membership *membership = core->membership;
    if (!membership->has_archive)
        return true;
    if (!core->settings.archive)
        return fail(error, ERROR_UNAVAILABLE,
                    "the cluster has an archive, and node %s has no --archive; set that, or give "
                    "the archive up with `epochctl rebuild --new-archive`",
                    core->settings.node_name);
    if (!found.catalog)
        return archive_fail_empty(core, error);
    if (found.catalog != membership->catalog)
        return fail(error, ERROR_MISMATCH, "the archive of node %s belongs to another catalog",
                    core->settings.node_name);
    return !membership->archive_label || found.label == membership->archive_label ||
           fail(error, ERROR_UNAVAILABLE,
                "node %s has another archive than the catalog records; mount the right "
                "one, " MOVE_ADVICE,
                core->settings.node_name);
}

bool archive_check(const struct core *core, struct error *error)
{
    const struct archive_monitor *monitor = core->archive_monitor;
    if (monitor->task &&
        core->now.steady_ms - monitor->begun_ms >= core->settings.failure_timeout_ms)
        return fail(error, ERROR_UNAVAILABLE, "the archive does not answer on node %s",
                    core->settings.node_name);
    if (monitor->error.code)
        return fail(error, ERROR_UNAVAILABLE, "%s", monitor->error.text);
    if (archive_is_foreign(core))
        return fail(error, ERROR_MISMATCH, "the archive of node %s belongs to another catalog%s",
                    core->settings.node_name,
                    archive_needs_takeover(core) ? ", until it is taken over" : "");
    if (archive_needs_takeover(core))
        return fail(error, ERROR_UNAVAILABLE, "the archive was taken over, and is not read yet");
    return (core->settings.archive && !archive_has_probed(core)) ||
           archive_check_found(core, monitor->found, error);
}

bool archive_is_ready(const struct core *core)
{
    return archive_has_probed(core) && core->membership->archive_label &&
           archive_check(core, &(struct error){0});
}

uint64_t archive_recoveries(const struct core *core)
{
    return core->archive_monitor->recoveries;
}

static void notice_change(struct core *core)
{
    struct archive_monitor *monitor = core->archive_monitor;
    bool ready = archive_is_ready(core);
    struct error outage;
    if (!archive_check(core, &outage) && strcmp(outage.text, monitor->logged.text) != 0) {
        bool is_expected = archive_needs_takeover(core) && !core->membership->open;
        emit_log(core, is_expected ? LOG_NOTICE : LOG_ERR, NULL, "%s", outage.text);
        monitor->logged = outage;
    }
    if (ready && !monitor->was_ready && !monitor->is_releasing) {
        if (monitor->logged.code)
            emit_log(core, LOG_NOTICE, NULL, "the archive is back");
        monitor->logged = (struct error){0};
        monitor->recoveries++;
        core->due.reconcile_all = true;
    }
    monitor->was_ready = ready;
}

/* Only an archive that was never used stops the daemon: later, training matters more. */
static void refuse_bad_settings(struct core *core, const struct task *task)
{
    if (task->ownership.is_misconfigured && !core->is_ready && core->membership->catalog &&
        !core->membership->has_archive)
        emit(core,
             (struct action){.kind = ACTION_FAILED, .text = memory_copy_text(task->error.text)});
}

static struct task *begin(struct core *core, enum task_kind kind, task_done *done)
{
    struct archive_monitor *monitor = core->archive_monitor;
    monitor->is_task_outdated = false;
    monitor->begun_ms = core->now.steady_ms;
    monitor->task = emit_task(core, kind, NULL, done, NULL);
    monitor->task->archive =
        kind == TASK_ARCHIVE_PROBE ? archive_recorded_id(core) : monitor->found;
    return monitor->task;
}

static void renewed(struct core *core, struct task *task)
{
    struct archive_monitor *monitor = core->archive_monitor;
    monitor->task = NULL;
    if (task->error.code && !monitor->has_failed_renewal)
        emit_log(core, LOG_WARNING, NULL, "cannot renew the lease on the archive: %s",
                 task->error.text);
    monitor->has_failed_renewal = task->error.code != ERROR_NONE;
    archive_monitor_tick(core);
    core->due.membership_sync = core->due.request_retry = true;
}

/* A probe for a join may come at any rate, and a renewal is needed only once in a time-out. */
static void renew(struct core *core, bool is_ours)
{
    struct archive_monitor *monitor = core->archive_monitor;
    struct ownership_work work = {0};
    if (core->now.steady_ms < monitor->renew_at_ms || monitor->is_releasing ||
        !lease_tracker_plan_renewal(core, is_ours, &work))
        return;
    monitor->renew_at_ms = core->now.steady_ms + core->settings.failure_timeout_ms / 2;
    begin(core, TASK_ARCHIVE_LEASE, renewed)->ownership = work;
}

static void take_in(struct core *core, const struct task *task)
{
    struct archive_monitor *monitor = core->archive_monitor;
    const struct ownership_work *work = &task->ownership;
    if (task->error.code || work->id.catalog != monitor->found.catalog ||
        work->id.label != monitor->found.label)
        lease_tracker_note_gap(core);
    monitor->has_probed = true;
    monitor->probed_ms = monitor->begun_ms;
    monitor->sought_label = task->archive.label;
    monitor->error = task->error;
    monitor->found = task->error.code ? (struct archive_id){0} : work->id;
    bool is_urgent = !archive_is_ready(core) && core->settings.failure_timeout_ms > IDLE_TICK_MS;
    monitor->next_ms =
        core->now.steady_ms + (is_urgent ? IDLE_TICK_MS : core->settings.failure_timeout_ms);
    if (task->error.code || task->kind != TASK_ARCHIVE_PROBE)
        return;
    uint64_t catalog = core->membership->catalog ? core->membership->catalog : core->catalog;
    bool is_ours = work->id.catalog && work->id.catalog == catalog &&
                   (!task->archive.label || work->id.label == task->archive.label);
    monitor->is_volatile = work->is_volatile;
    lease_tracker_update(core, &work->others, monitor->begun_ms, is_ours);
    renew(core, is_ours);
}

static void probed(struct core *core, struct task *task)
{
    struct archive_monitor *monitor = core->archive_monitor;
    monitor->task = NULL;
    refuse_bad_settings(core, task);
    if (!monitor->is_task_outdated && !task->cancelled)
        take_in(core, task);
    archive_monitor_tick(core);
    core->due.membership_sync = core->due.request_retry = true;
}

void archive_monitor_tick(struct core *core)
{
    const struct archive_monitor *monitor = core->archive_monitor;
    notice_change(core);
    if (core->settings.archive && !monitor->task && !monitor->is_releasing &&
        (!archive_has_probed(core) || core->now.steady_ms >= monitor->next_ms))
        begin(core, TASK_ARCHIVE_PROBE, probed);
}

void archive_monitor_note(struct core *core, const struct task *task)
{
    if (task->error.code && task_uses_archive(task))
        core->archive_monitor->next_ms = core->now.steady_ms;
}

void archive_monitor_reset(struct core *core)
{
    struct archive_monitor *monitor = core->archive_monitor;
    monitor->is_task_outdated = true;
    monitor->has_probed = false;
    monitor->renew_at_ms = 0;
    monitor->found = (struct archive_id){0};
    monitor->past = PAST_UNKNOWN;
    archive_monitor_tick(core);
}

bool archive_monitor_refresh(struct core *core, int64_t since_ms)
{
    struct archive_monitor *monitor = core->archive_monitor;
    if (!core->settings.archive || core->stopping ||
        (monitor->has_probed && monitor->probed_ms >= since_ms))
        return true;
    if (!monitor->task)
        begin(core, TASK_ARCHIVE_PROBE, probed);
    return core->now.steady_ms - monitor->begun_ms >= REFRESH_MS;
}

bool archive_monitor_is_settled(const struct core *core)
{
    const struct archive_monitor *monitor = core->archive_monitor;
    bool is_trying = !monitor->has_probed || monitor->past == PAST_AWAITED ||
                     (monitor->task && monitor->task->kind == TASK_ARCHIVE_CLAIM);
    return !core->settings.archive || !is_trying ||
           core->now.steady_ms - core->started.steady_ms >= core->settings.failure_timeout_ms;
}

static void jobs_listed(struct core *core, struct query *query)
{
    struct archive_monitor *monitor = core->archive_monitor;
    if (monitor->past != PAST_AWAITED)
        return;
    bool answered = !query->error.code && query->catalog == core->catalog;
    monitor->past = answered ? PAST_UNARCHIVED : PAST_UNKNOWN;
    monitor->retry_at_ms = core->now.steady_ms + (answered ? 0 : IDLE_TICK_MS);
    SCOPED(ledger_clear) struct ledger ledger = {0};
    for (size_t next = 0; answered && next < query->row_count;) {
        ledger_load_next(&ledger, query, &next, &(struct error){0});
        for (size_t i = 0; i < ledger.count; i++)
            if (ledger.commits[i]->archival == PB__ARCHIVAL__ARCHIVED)
                monitor->past = PAST_ARCHIVED;
    }
    core->due.membership_sync = true;
}

static void claim(struct core *core)
{
    lease_tracker_plan_claim(core, &begin(core, TASK_ARCHIVE_CLAIM, probed)->ownership);
}

bool archive_monitor_release(struct core *core)
{
    struct archive_monitor *monitor = core->archive_monitor;
    bool is_stuck = monitor->task &&
                    core->now.steady_ms - monitor->begun_ms >= core->settings.failure_timeout_ms;
    if (!monitor->is_releasing)
        monitor->release_by_ms =
            core->now.steady_ms + (is_stuck ? 0 : core->settings.failure_timeout_ms);
    monitor->is_releasing = true;
    /* A renewal under way must end first, or its lease would stay. */
    if (monitor->task && monitor->task->kind == TASK_ARCHIVE_PROBE)
        monitor->task->cancelled = true;
    if (!monitor->task && !monitor->has_released) {
        struct ownership_work work = {0};
        monitor->has_released = true;
        if (lease_tracker_plan_release(core, &work))
            begin(core, TASK_ARCHIVE_LEASE, renewed)->ownership = work;
    }
    return !monitor->task || core->now.steady_ms >= monitor->release_by_ms;
}

struct query *archive_monitor_advance(struct core *core, bool may_begin)
{
    struct archive_monitor *monitor = core->archive_monitor;
    const struct membership *membership = core->membership;
    archive_monitor_tick(core);
    /* Another node was first. From now on, an empty directory is a mount that has gone. */
    if (membership->archive_label && monitor->task && monitor->task->kind == TASK_ARCHIVE_CLAIM)
        monitor->task->cancelled = true;
    if (membership->archive_label || !archive_has_probed(core) ||
        core->catalog != membership->catalog || monitor->found.generation)
        return NULL;
    bool is_ours = monitor->found.catalog == membership->catalog;
    if (is_ours && monitor->found.label)
        return membership_record_archive(membership, &monitor->found);
    if (!is_ours && !membership->has_archive) {
        if (monitor->past == PAST_ARCHIVED)
            return membership_record_archive(membership, &(struct archive_id){0});
        if (monitor->past == PAST_UNKNOWN && core->now.steady_ms >= monitor->retry_at_ms) {
            monitor->past = PAST_AWAITED;
            emit_query(core, ledger_query_all(core->catalog, NULL), jobs_listed, NULL);
        }
    }
    bool is_new =
        !membership->has_archive && monitor->past == PAST_UNARCHIVED && !monitor->found.catalog;
    if ((is_ours || (is_new && may_begin)) && !monitor->error.code && !monitor->task)
        claim(core);
    return NULL;
}
