#include "daemon/core/replica/preload.h"

#include "daemon/base/list.h"
#include "daemon/core/replica/resident.h"

static bool is_under_way(const struct core *core, const struct job *job, struct checkpoint_ref ref,
                         uint32_t part)
{
    list_each (struct task, task, &core->tasks, link)
        if (task->kind == TASK_PRELOAD_PART && task->preload.part == part &&
            checkpoint_ref_equal(task->preload.ref, ref) && job_equal(&task->job, job))
            return true;
    return false;
}

void preload_part(struct core *core, const struct job *job, struct checkpoint_ref ref,
                  uint32_t part)
{
    if (core->stop_asked_ms || resident_exists(core, job, ref, part) ||
        is_under_way(core, job, ref, part))
        return;
    struct task *task = emit_task(core, TASK_PRELOAD_PART, job, NULL, NULL);
    task->preload.ref = ref;
    task->preload.part = part;
}
