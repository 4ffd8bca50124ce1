#include "daemon/core/replica/temp_cleanup.h"

#include <stdlib.h>

#include "daemon/base/list.h"
#include "daemon/base/memory.h"
#include "daemon/core/state/state.h"
#include "daemon/model/layout.h"
#include "daemon/model/task.h"

enum {
    /* The rest goes when the daemon next starts. */
    MOST_REMEMBERED = 1024
};

struct leftover {
    struct list in_core;
    enum task_kind kind;
    uint32_t uid;
    struct layout_name prefix;
    int64_t due_ms;
};

void temp_cleanup_note(struct core *core, const struct task *task)
{
    if (!task->error.code || (task->kind != TASK_REMOVE_TEMP && task->kind != TASK_REMOVE_WORK) ||
        list_length(&core->leftovers) == MOST_REMEMBERED)
        return;
    struct leftover *leftover = memory_new(struct leftover);
    *leftover =
        (struct leftover){.kind = task->kind,
                          .uid = task->job.uid,
                          .prefix = task->prefix,
                          .due_ms = core->now.steady_ms + core->settings.tuning.repair_after_ms};
    list_append(&core->leftovers, &leftover->in_core);
}

static void forget(struct leftover *leftover)
{
    list_remove(&leftover->in_core);
    free(leftover);
}

/* Its first failure was logged. */
static void stay_quiet(struct core *core, struct task *task)
{
    (void)core;
    (void)task;
}

void temp_cleanup_tick(struct core *core)
{
    list_each (struct leftover, leftover, &core->leftovers, in_core) {
        if (core->stopping || core->now.steady_ms < leftover->due_ms)
            continue;
        emit_task(core, leftover->kind, &(struct job){.uid = leftover->uid}, stay_quiet, NULL)
            ->prefix = leftover->prefix;
        forget(leftover);
    }
}

void temp_cleanup_free(struct core *core)
{
    list_each (struct leftover, leftover, &core->leftovers, in_core)
        forget(leftover);
}
