#include "daemon/core/cluster/takeover.h"

#include "daemon/core/cluster/archive_watch.h"
#include "daemon/core/cluster/roster.h"

static void judge(struct core *core, struct takeover *takeover)
{
    const struct roster *roster = core->roster;
    struct archive_id found = takeover->found;
    bool is_ours = found.catalog == takeover->catalog;
    bool is_recorded = is_ours && (!roster->archive_label || found.label == roster->archive_label);
    takeover->is_a_change = !is_recorded && (roster->has_archive || takeover->accepts_new);

    /* Another catalog's is what a rebuild is for. */
    struct error error = {0};
    if (!takeover->accepts_new && (is_ours || !found.catalog))
        archive_watch_check_found(core, found, &error);
    takeover->done(core, takeover->owner, &error);
}

static void probed(struct core *core, struct task *task)
{
    struct takeover *takeover = task->owner;
    takeover->found = task->probe.found;
    if (task->error.code)
        takeover->done(core, takeover->owner, &task->error);
    else
        judge(core, takeover);
}

void takeover_inspect(struct core *core, struct takeover *takeover)
{
    if (core->settings.has_archive)
        emit_task(core, TASK_PROBE_ARCHIVE, NULL, probed, takeover)->archive =
            archive_watch_id(core);
    else
        judge(core, takeover);
}

/* If it is fenced, another node has seen the claim, and was quicker to record it. */
static void recorded(struct core *core, struct query *query)
{
    const struct takeover *takeover = query->owner;
    if (query->error.code == ERROR_FENCED)
        query->error.code = ERROR_NONE;
    takeover->done(core, takeover->owner, &query->error);
}

static void record(struct core *core, struct takeover *takeover, const uint64_t *label)
{
    struct query *swap = roster_record_archive(core->roster, label);
    swap->catalog = takeover->catalog;
    emit_query(core, swap, recorded, takeover);
}

static void claimed(struct core *core, struct task *task)
{
    struct takeover *takeover = task->owner;
    if (task->error.code || task->claim.label == core->roster->archive_label)
        takeover->done(core, takeover->owner, &task->error);
    else
        record(core, takeover, &task->claim.label);
}

void takeover_complete(struct core *core, struct takeover *takeover)
{
    if (core->settings.has_archive) {
        struct task *task = emit_task(core, TASK_CLAIM_ARCHIVE, NULL, claimed, takeover);
        task->archive = takeover->found;
        task->claim = (struct archive_id){takeover->catalog, core_new_id(core)};
    } else if (takeover->accepts_new && core->roster->has_archive) {
        record(core, takeover, NULL);
    } else {
        takeover->done(core, takeover->owner, &(struct error){0});
    }
}
