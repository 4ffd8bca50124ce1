#include "daemon/core/archive/adoption.h"

#include "common/error.h"
#include "daemon/core/archive/monitor.h"
#include "daemon/core/state/state.h"
#include "daemon/model/membership.h"
#include "daemon/model/query.h"
#include "daemon/model/task.h"

static void judge(struct core *core, struct adoption *adoption)
{
    const struct membership *membership = core->membership;
    struct archive_id found = adoption->found;
    bool is_ours = found.catalog == adoption->catalog;
    bool is_recorded =
        is_ours && (!membership->archive_label || found.label == membership->archive_label);
    adoption->is_a_change = !is_recorded && (membership->has_archive || adoption->accepts_new);

    /* Another catalog's is what a rebuild is for. */
    struct error error = {0};
    if (!adoption->accepts_new && (is_ours || !found.catalog))
        archive_check_found(core, found, &error);
    adoption->done(core, adoption->owner, &error);
}

static void probed(struct core *core, struct task *task)
{
    struct adoption *adoption = task->owner;
    adoption->found = task->probe.found;
    if (task->error.code)
        adoption->done(core, adoption->owner, &task->error);
    else
        judge(core, adoption);
}

void adoption_inspect(struct core *core, struct adoption *adoption)
{
    if (core->settings.has_archive)
        emit_task(core, TASK_ARCHIVE_PROBE, NULL, probed, adoption)->archive =
            archive_recorded_id(core);
    else
        judge(core, adoption);
}

/* If it is fenced, another node has seen the claim, and was quicker to record it. */
static void recorded(struct core *core, struct query *query)
{
    const struct adoption *adoption = query->owner;
    if (query->error.code == ERROR_FENCED)
        query->error.code = ERROR_NONE;
    adoption->done(core, adoption->owner, &query->error);
}

static void record(struct core *core, struct adoption *adoption, const uint64_t *label)
{
    struct query *swap = membership_record_archive(core->membership, label);
    swap->catalog = adoption->catalog;
    emit_query(core, swap, recorded, adoption);
}

static void claimed(struct core *core, struct task *task)
{
    struct adoption *adoption = task->owner;
    if (task->error.code || task->claim.label == core->membership->archive_label)
        adoption->done(core, adoption->owner, &task->error);
    else
        record(core, adoption, &task->claim.label);
}

void adoption_complete(struct core *core, struct adoption *adoption)
{
    if (core->settings.has_archive) {
        struct task *task = emit_task(core, TASK_ARCHIVE_CLAIM, NULL, claimed, adoption);
        task->archive = adoption->found;
        task->claim = (struct archive_id){adoption->catalog, core_new_id(core)};
    } else if (adoption->accepts_new && core->membership->has_archive) {
        record(core, adoption, NULL);
    } else {
        adoption->done(core, adoption->owner, &(struct error){0});
    }
}
