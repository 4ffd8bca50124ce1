#include "daemon/model/task.h"

#include <stdlib.h>

#include "common/error.h"
#include "daemon/base/memory.h"
#include "daemon/model/archive_owner.h"
#include "daemon/model/disk_limits.h"
#include "daemon/model/layout.h"
#include "daemon/model/message.h"

const struct found_checkpoint *scan_find(const struct scan *scan, struct checkpoint_ref ref)
{
    if (scan->count == 0)
        return NULL;
    return bsearch(&ref, scan->found, scan->count, sizeof *scan->found, checkpoint_ref_compare);
}

void scan_clear(struct scan *scan)
{
    for (size_t i = 0; i < scan->count; i++)
        numbers_clear(&scan->found[i].parts);
    free(scan->found);
    *scan = (struct scan){0};
}

bool task_is_on_archive(const struct task *task)
{
    return task->kind >= TASK_ARCHIVE_PROBE;
}

bool task_uses_archive(const struct task *task)
{
    return task->kind >= TASK_ARCHIVE_UPLOAD;
}

bool task_check_archive(const struct task *task, struct archive_id found, struct error *error)
{
    bool only_reads = task->kind == TASK_ARCHIVE_DOWNLOAD || task->kind == TASK_ARCHIVE_VERIFY;
    return archive_id_check_use(task->archive, only_reads, found, error);
}

void task_free(struct task *task)
{
    if (task->kind == TASK_TAKE) {
        names_clear(&task->take.main.files);
        names_clear(&task->take.shard.files);
    } else if (task->kind == TASK_SCAN_STORE) {
        free(task->jobs.items);
    } else if (task->kind == TASK_SCAN_JOB || task->kind == TASK_ARCHIVE_SCAN_JOB) {
        scan_clear(&task->scan);
    } else if (task_is_on_archive(task) && !task_uses_archive(task)) {
        archive_leases_clear(&task->ownership.others);
    } else if (task->kind == TASK_MEASURE_DISK) {
        disk_use_clear(&task->disk);
    } else if (task->kind == TASK_INVENTORY || task->kind == TASK_ARCHIVE_INVENTORY) {
        messages_free(task->inventory.items, task->inventory.count);
    }
    free(task);
}
