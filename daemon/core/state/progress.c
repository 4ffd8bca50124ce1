#include "daemon/core/state/progress.h"

#include <syslog.h>

#include "common/error.h"
#include "daemon/base/list.h"
#include "daemon/core/state/state.h"
#include "daemon/model/task.h"

enum {
    /* In failure time-outs. Every task counts its progress many times a second. */
    STUCK_AFTER = 3
};

/* Others also wait for the network, the archive or a cap on their bandwidth. */
static bool waits_only_for_disk(const struct task *task)
{
    return !task_is_on_archive(task) && task->kind != TASK_SCRUB_PART &&
           (task->kind != TASK_FETCH_PART || task->disk_calls);
}

void progress_tick(struct core *core)
{
    int64_t now_ms = core->now.steady_ms;
    int64_t longest_ms = 0;
    core->disk_progressed = false;
    list_each (struct task, task, &core->tasks, link) {
        uint64_t progress = task->progress;
        bool has_moved = progress != task->seen_progress;
        task->seen_progress = progress;
        /* Nothing is queued behind a scrub, and a probe of the archive says nothing of the disk. */
        core->disk_progressed |= has_moved && task->kind != TASK_SCRUB_PART &&
                                 task->kind != TASK_ARCHIVE_SCRUB &&
                                 task->kind != TASK_PRELOAD_PART &&
                                 (!task_is_on_archive(task) || task_uses_archive(task));
        if (task->progressed && has_moved)
            *task->progressed = true;
        if (has_moved || !waits_only_for_disk(task))
            task->progressed_ms = now_ms;
        longest_ms =
            now_ms - task->progressed_ms > longest_ms ? now_ms - task->progressed_ms : longest_ms;
    }
    if (core->disk_progressed)
        core->disk_progressed_ms = now_ms;
    /* A task may be queued behind others that do move. */
    int64_t limit_ms = STUCK_AFTER * core->settings.failure_timeout_ms;
    bool is_stuck = longest_ms >= limit_ms && now_ms - core->disk_progressed_ms >= limit_ms;
    if (is_stuck && !core->disk_problem.code) {
        error_set(&core->disk_problem, ERROR_UNAVAILABLE,
                  "the disk of node %s is stuck: work in %s makes no progress",
                  core->settings.node_name, core->settings.state_dir);
        emit_log(core, LOG_ERR, NULL, "%s", core->disk_problem.text);
    } else if (!is_stuck && core->disk_problem.code) {
        core->disk_problem = (struct error){0};
        emit_log(core, LOG_NOTICE, NULL, "the disk works again");
    }
}
