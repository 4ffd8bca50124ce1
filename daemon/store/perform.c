#include "daemon/store/perform.h"

#include "common/error.h"
#include "daemon/model/task.h"
#include "daemon/store/checkpoints.h"
#include "daemon/store/identity.h"
#include "daemon/store/index.h"
#include "daemon/store/read.h"
#include "daemon/store/resident.h"
#include "daemon/store/scan.h"
#include "daemon/store/shared_parts.h"
#include "daemon/store/slot.h"
#include "daemon/store/space.h"
#include "daemon/store/store.h"
#include "daemon/store/take.h"
#include "daemon/store/users.h"
#include "daemon/store/work.h"
#include "daemon/store/write.h"

typedef bool operation(const struct store *store, struct task *task, struct error *error);

static operation *const operations[TASK_KIND_COUNT] = {
    [TASK_BIND] = store_bind,
    [TASK_NEW_IDENTITY] = store_take_new_identity,
    [TASK_PREPARE_USER] = store_prepare_user,
    [TASK_MAP_SLOT] = store_map_slot,
    [TASK_UNMAP_SLOT] = store_unmap_slot,
    [TASK_CHECK_RESIDENT] = store_check_resident,
    [TASK_REWRITE_PART] = store_rewrite_part,
    [TASK_PRELOAD_PART] = store_preload_part,
    [TASK_MEASURE_MEMORY] = store_measure_memory,
    [TASK_TAKE] = store_take,
    [TASK_WRITE_PART] = store_write_part,
    [TASK_SHARE_PART] = store_share_part,
    [TASK_UNSHARE_PARTS] = store_unshare_parts,
    [TASK_VERIFY_PART] = store_verify_part,
    [TASK_SCRUB_PART] = store_scrub_part,
    [TASK_WRITE_INDEX] = store_write_index,
    [TASK_REMOVE_CHECKPOINT] = store_remove_checkpoint,
    [TASK_REMOVE_TEMP] = store_remove_temp,
    [TASK_REMOVE_WORK] = store_remove_work,
    [TASK_PURGE_WORK] = store_purge_work,
    [TASK_SCAN_STORE] = store_scan,
    [TASK_SCAN_JOB] = store_scan_job,
    [TASK_INVENTORY] = store_inventory,
    [TASK_MEASURE_DISK] = store_measure_disk,
};

void store_perform(const struct store *store, struct task *task)
{
    if (operations[task->kind](store, task, &task->error))
        task->error.code = ERROR_NONE;
}
