/*
 * The catalog records its archive's label, and each node keeps looking at what it has:
 *
 *   found                       with an archive on record   with none
 *   the recorded label          ready
 *   this catalog's, unlabelled  an outage                   label it, and record that
 *   this catalog's, labelled    an outage                   record the label
 *   an empty directory          an outage                   make it an archive
 *   another catalog's           a rebuild, or its jobs would start afresh; see registration.c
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
#include "daemon/core/state/state.h"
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
    struct task *task; /* the probe or the claim under way */
    bool is_task_outdated;
    int64_t begun_ms, next_ms;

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
    return (struct archive_id){core->catalog, core->membership->archive_label};
}

static bool is_current(const struct core *core)
{
    const struct archive_monitor *monitor = core->archive_monitor;
    return monitor->has_probed && monitor->sought_label == core->membership->archive_label;
}

bool archive_is_foreign(const struct core *core)
{
    uint64_t owner = core->archive_monitor->found.catalog;
    return owner && owner != core->membership->catalog;
}

bool archive_is_in_memory(const struct core *core)
{
    return core->archive_monitor->is_volatile;
}

bool archive_fail_empty(const struct core *core, struct error *error)
{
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
    if (!core->settings.has_archive)
        return fail(error, ERROR_UNAVAILABLE,
                    "the cluster has an archive, and node %s has no --archive; set that, or give "
                    "the archive up with `epochctl rebuild --new-archive`",
                    core->settings.node_name);
    if (!found.catalog)
        return archive_fail_empty(core, error);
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
    if (core->membership->catalog && archive_is_foreign(core))
        return fail(error, ERROR_MISMATCH, "the archive of node %s belongs to another catalog",
                    core->settings.node_name);
    return (core->settings.has_archive && !is_current(core)) ||
           archive_check_found(core, monitor->found, error);
}

bool archive_is_ready(const struct core *core)
{
    return is_current(core) && core->membership->archive_label &&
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
        emit_log(core, LOG_ERR, NULL, "%s", outage.text);
        monitor->logged = outage;
    }
    if (ready && !monitor->was_ready) {
        if (monitor->logged.code)
            emit_log(core, LOG_NOTICE, NULL, "the archive is back");
        monitor->logged = (struct error){0};
        monitor->recoveries++;
        core->due.reconcile_all = true;
    }
    monitor->was_ready = ready;
}

static void probed(struct core *core, struct task *task)
{
    struct archive_monitor *monitor = core->archive_monitor;
    monitor->task = NULL;
    if (!monitor->is_task_outdated) {
        bool is_probe = task->kind == TASK_ARCHIVE_PROBE;
        monitor->has_probed = true;
        monitor->probed_ms = monitor->begun_ms;
        monitor->sought_label = task->archive.label;
        monitor->error = task->error;
        monitor->found = is_probe ? task->probe.found : task->claim;
        if (task->error.code)
            monitor->found = (struct archive_id){0};
        else if (is_probe)
            monitor->is_volatile = task->probe.is_volatile;
        monitor->next_ms = core->now.steady_ms + core->settings.failure_timeout_ms;
        if (!archive_is_ready(core) && core->settings.failure_timeout_ms > IDLE_TICK_MS)
            monitor->next_ms = core->now.steady_ms + IDLE_TICK_MS;
    }
    archive_monitor_tick(core);
    core->due.membership_sync = true;
    core->due.request_retry = true;
}

static struct task *begin(struct core *core, enum task_kind kind)
{
    struct archive_monitor *monitor = core->archive_monitor;
    monitor->is_task_outdated = false;
    monitor->begun_ms = core->now.steady_ms;
    monitor->task = emit_task(core, kind, NULL, probed, NULL);
    monitor->task->archive = archive_recorded_id(core);
    return monitor->task;
}

void archive_monitor_tick(struct core *core)
{
    const struct archive_monitor *monitor = core->archive_monitor;
    notice_change(core);
    if (core->settings.has_archive && !monitor->task && !core->stopping &&
        (!is_current(core) || core->now.steady_ms >= monitor->next_ms))
        begin(core, TASK_ARCHIVE_PROBE);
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
    monitor->found = (struct archive_id){0};
    monitor->past = PAST_UNKNOWN;
    archive_monitor_tick(core);
}

bool archive_monitor_refresh(struct core *core, int64_t since_ms)
{
    struct archive_monitor *monitor = core->archive_monitor;
    if (!core->settings.has_archive || core->stopping ||
        (monitor->has_probed && monitor->probed_ms >= since_ms))
        return true;
    if (!monitor->task)
        begin(core, TASK_ARCHIVE_PROBE);
    return core->now.steady_ms - monitor->begun_ms >= REFRESH_MS;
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
    struct task *task = begin(core, TASK_ARCHIVE_CLAIM);
    task->archive = core->archive_monitor->found;
    task->claim = (struct archive_id){core->catalog, core_new_id(core)};
}

struct query *archive_monitor_advance(struct core *core, bool may_begin)
{
    struct archive_monitor *monitor = core->archive_monitor;
    const struct membership *membership = core->membership;
    archive_monitor_tick(core);
    if (membership->archive_label || !is_current(core) || core->catalog != membership->catalog)
        return NULL;
    bool is_ours = monitor->found.catalog == membership->catalog;
    if (is_ours && monitor->found.label)
        return membership_record_archive(membership, &monitor->found.label);
    if (!is_ours && !membership->has_archive) {
        if (monitor->past == PAST_ARCHIVED)
            return membership_record_archive(membership, &(uint64_t){0});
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
