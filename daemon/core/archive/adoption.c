#include "daemon/core/archive/adoption.h"

#include "common/error.h"
#include "daemon/base/list.h"
#include "daemon/core/archive/lease_tracker.h"
#include "daemon/core/archive/monitor.h"
#include "daemon/core/state/state.h"
#include "daemon/model/archive_owner.h"
#include "daemon/model/membership.h"
#include "daemon/model/query.h"
#include "daemon/model/task.h"

static void judge(struct core *core, struct adoption *adoption)
{
    const struct membership *membership = core->membership;
    struct archive_id found = adoption->found;
    bool is_ours = found.catalog == adoption->catalog;
    bool is_recorded =
        found.catalog &&
        (membership->archive_label ? found.label == membership->archive_label : is_ours);
    adoption->is_a_change = !is_recorded && (membership->has_archive || adoption->accepts_new);
    /* Another catalog's is what a rebuild is for, even if an earlier one has claimed it already. */
    struct error error = {0};
    if (!adoption->accepts_new && (!found.catalog || (is_ours && !found.generation)))
        archive_check_found(core, found, &error);
    adoption->done(core, adoption->owner, &error);
}

/* The monitor times the leases, so it must have seen this owner too. */
static void await_owner(struct core *core, struct adoption *adoption)
{
    struct error error = {0};
    bool is_foreign = adoption->found.catalog && adoption->found.catalog != adoption->catalog;
    enum owner_state state = OWNER_GONE;
    if (is_foreign)
        state = archive_monitor_refresh(core, adoption->since_ms)
                    ? archive_check_owner(core, &error)
                    : OWNER_SILENT;
    if (state == OWNER_SILENT && !core->stopping) {

        *adoption->progressed = true;
        return;
    }
    list_remove(&adoption->in_core);
    if (error.code)
        adoption->done(core, adoption->owner, &error);
    else
        judge(core, adoption);
}

static void probed(struct core *core, struct task *task)
{
    struct adoption *adoption = task->owner;
    adoption->found = task->ownership.id;
    if (task->error.code) {
        adoption->done(core, adoption->owner, &task->error);
        return;
    }
    list_append(&core->adoptions, &adoption->in_core);
    await_owner(core, adoption);
}

void adoption_inspect(struct core *core, struct adoption *adoption, completion *done, void *owner)
{
    adoption->done = done;
    adoption->owner = owner;
    adoption->since_ms = core->now.steady_ms;
    if (core->settings.archive)
        emit_task(core, TASK_ARCHIVE_PROBE, NULL, probed, adoption)->archive =
            archive_recorded_id(core);
    else
        judge(core, adoption);
}

void adoptions_tick(struct core *core)
{
    list_each (struct adoption, adoption, &core->adoptions, in_core)
        await_owner(core, adoption);
}

static void claimed(struct core *core, struct task *task)
{
    struct adoption *adoption = task->owner;
    adoption->claimed = task->ownership.id;
    if (!task->error.code && adoption->found.catalog &&
        adoption->found.catalog != adoption->catalog)
        emit_log(core, LOG_NOTICE, NULL,
                 "took over the archive %s, whose last owner has no lease left",
                 core->settings.archive);
    adoption->done(core, adoption->owner, &task->error);
}

void adoption_claim(struct core *core, struct adoption *adoption, completion *done, void *owner)
{
    adoption->done = done;
    adoption->owner = owner;
    if (!core->settings.archive) {
        done(core, owner, &(struct error){0});
        return;
    }
    struct task *task = emit_task(core, TASK_ARCHIVE_CLAIM, NULL, claimed, adoption);
    task->archive = adoption->found;
    lease_tracker_plan_claim(core, &task->ownership);
    task->ownership.id.catalog = adoption->catalog;
}

/* If it is fenced, another node was quicker. If that has recorded another, a rebuild follows. */
static void recorded(struct core *core, struct query *query)
{
    const struct adoption *adoption = query->owner;
    if (query->error.code == ERROR_FENCED)
        query->error.code = ERROR_NONE;
    adoption->done(core, adoption->owner, &query->error);
}

void adoption_record(struct core *core, struct adoption *adoption, completion *done, void *owner)
{
    const struct membership *membership = core->membership;
    struct archive_id id = adoption->claimed;
    adoption->done = done;
    adoption->owner = owner;
    bool differs = id.catalog ? id.label != membership->archive_label ||
                                    id.generation != membership->archive_generation
                              : adoption->accepts_new && membership->has_archive;
    if (!differs) {
        done(core, owner, &(struct error){0});
        return;
    }
    struct query *swap = membership_record_archive(membership, id.catalog ? &id : NULL);
    swap->catalog = adoption->catalog;
    emit_query(core, swap, recorded, adoption);
}
