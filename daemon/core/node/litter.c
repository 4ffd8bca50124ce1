#include "daemon/core/node/litter.h"

enum {
    /* The rest goes when the daemon next starts. */
    MOST_REMEMBERED = 1024
};

struct litter {
    struct list in_core;
    enum task_kind kind;
    uint32_t uid;
    struct layout_name prefix;
    int64_t due_ms;
};

void litter_note(struct core *core, const struct task *task)
{
    if (!task->error.code || (task->kind != TASK_REMOVE_TEMP && task->kind != TASK_REMOVE_WORK) ||
        list_length(&core->litter) == MOST_REMEMBERED)
        return;
    struct litter *litter = memory_new(struct litter);
    *litter =
        (struct litter){.kind = task->kind,
                        .uid = task->job.uid,
                        .prefix = task->prefix,
                        .due_ms = core->now.steady_ms + core->settings.tuning.repair_after_ms};
    list_append(&core->litter, &litter->in_core);
}

static void forget(struct litter *litter)
{
    list_remove(&litter->in_core);
    free(litter);
}

/* Its first failure was logged. */
static void stay_quiet(struct core *core, struct task *task)
{
    (void)core;
    (void)task;
}

void litter_tick(struct core *core)
{
    list_each (struct litter, litter, &core->litter, in_core) {
        if (core->stopping || core->now.steady_ms < litter->due_ms)
            continue;
        emit_task(core, litter->kind, &(struct job){.uid = litter->uid}, stay_quiet, NULL)->prefix =
            litter->prefix;
        forget(litter);
    }
}

void litter_free(struct core *core)
{
    list_each (struct litter, litter, &core->litter, in_core)
        forget(litter);
}
