#include "daemon/core/replica/inventory.h"

#include <stdlib.h>

#include "common/error.h"
#include "daemon/base/list.h"
#include "daemon/base/memory.h"
#include "daemon/core/cluster/rpc.h"
#include "daemon/core/replica/lease.h"
#include "daemon/core/state/state.h"
#include "daemon/model/archive_owner.h"
#include "daemon/model/layout.h"
#include "daemon/model/message.h"
#include "daemon/model/task.h"
#include "proto/limits.h"

enum {
    /* Leaves room for the index of a job that is full. */
    PAGE_BYTES = LIMIT_PEER_FRAME_BYTES / 4
};

struct inventory_request {
    struct list in_core;
    struct rpc_caller caller;
    struct removal {
        struct job job;
        struct checkpoint_ref ref;
    } * removals; /* that were under way when it began */
    size_t removal_count;
};

/* In pages that fit a frame. Each has the index, without which its checkpoints could be another
 * job's.
 */
static void send_pages(struct core *core, struct rpc_caller caller, const Pb__Inventory *whole)
{
    size_t next = 0;
    do {
        Pb__Inventory page = *whole;
        page.checkpoints = whole->n_checkpoints ? &whole->checkpoints[next] : NULL;
        page.n_checkpoints = 0;
        for (size_t bytes = 0; next < whole->n_checkpoints && bytes < PAGE_BYTES;
             page.n_checkpoints++)
            bytes += protobuf_c_message_get_packed_size(&whole->checkpoints[next++]->base);
        rpc_reply(core, caller,
                  &(Pb__RpcReply)MESSAGE(rpc_reply, .more = true, .inventory = &page));
    } while (next < whole->n_checkpoints);
}

static void leave_out(Pb__Inventory *inventory, const struct removal *removal)
{
    size_t kept = 0;
    for (size_t i = 0; i < inventory->n_checkpoints; i++) {
        Pb__StoredCheckpoint *stored = inventory->checkpoints[i];
        if (checkpoint_ref_equal(checkpoint_ref_of(stored->commit->checkpoint), removal->ref))
            message_free(stored);
        else
            inventory->checkpoints[kept++] = stored;
    }
    inventory->n_checkpoints = kept;
}

static void listed(struct core *core, struct task *task)
{
    struct inventory_request *request = task->owner;
    for (size_t i = 0; i < task->inventory.count; i++) {
        Pb__Inventory *inventory = task->inventory.items[i];
        struct job job;
        job_init(&job, inventory->uid, inventory->job);
        for (size_t j = 0; j < request->removal_count; j++)
            if (job_equal(&request->removals[j].job, &job))
                leave_out(inventory, &request->removals[j]);
        send_pages(core, request->caller, inventory);
    }
    struct error error = task->error;
    if (error.code)
        error_set(&error, error.code, "on node %s, %s", core->settings.node_name, error.text);
    rpc_finish(core, request->caller, &error);
    list_remove(&request->in_core);
    free(request->removals);
    free(request);
}

/*
 * A rebuild lists what is found, so that must stay, even if it was here only for a reader. What is
 * being removed already must not be found.
 */
void inventory_serve(struct core *core, struct rpc_caller caller, const Pb__ArchiveId *archive)
{
    struct inventory_request *request = memory_new(struct inventory_request);
    request->caller = caller;
    list_append(&core->inventories, &request->in_core);
    list_each (struct lease, lease, &core->leases, in_core)
        lease->remove_on_release = false;
    list_each (struct task, task, &core->tasks, link)
        if (task->kind == TASK_REMOVE_CHECKPOINT && !archive)
            array_append(request->removals, request->removal_count,
                         ((struct removal){task->job, task->ref}));
    struct task *task =
        emit_task(core, archive ? TASK_ARCHIVE_INVENTORY : TASK_INVENTORY, NULL, listed, request);
    if (archive)
        task->archive = (struct archive_id){archive->catalog, archive->label, archive->generation};
}

bool inventory_is_running(const struct core *core)
{
    return !list_is_empty(&core->inventories);
}

void inventories_tick(struct core *core)
{
    list_each (struct inventory_request, request, &core->inventories, in_core)
        if (core->disk_progressed)
            rpc_reply(core, request->caller, &(Pb__RpcReply)MESSAGE(rpc_reply, .more = true));
}
