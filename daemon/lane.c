#include "daemon/lane.h"

#include "daemon/model/disk_limits.h"
#include "daemon/model/task.h"

enum lane lane_of(const struct task *task)
{
    switch (task->kind) {
    case TASK_UNMAP_SLOT:
    case TASK_CHECK_RESIDENT:
    case TASK_VERIFY_PART:
    case TASK_REMOVE_CHECKPOINT:
    case TASK_REMOVE_TEMP:
    case TASK_PURGE_WORK:
    case TASK_INVENTORY:
        return LANE_BULK;
    case TASK_MEASURE_DISK:
        return task->disk.scope == WALK_NOTHING ? LANE_QUICK : LANE_BULK;
    case TASK_WRITE_PART:
    case TASK_SHARE_PART:
    case TASK_SCRUB_PART:
    case TASK_PRELOAD_PART:
    case TASK_REWRITE_PART:
        return LANE_SAVE;
    case TASK_FETCH_PART:
        return LANE_NETWORK;
    default:
        /* A probe or a claim that waited behind the copies would look like an outage. */
        return task_uses_archive(task) ? LANE_ARCHIVE : LANE_QUICK;
    }
}
