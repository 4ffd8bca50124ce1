#include "daemon/core/replica/replica_service.h"

#include <stdlib.h>

#include "daemon/base/list.h"
#include "daemon/base/memory.h"
#include "daemon/core/archive/monitor.h"
#include "daemon/core/cluster/membership.h"
#include "daemon/core/replica/final_states.h"
#include "daemon/core/replica/lease.h"
#include "daemon/core/replica/local_job.h"
#include "daemon/model/copies.h"
#include "daemon/model/task.h"

enum {
    /* Leaves room for the index of a job that is full. */
    INVENTORY_PAGE_BYTES = LIMIT_PEER_FRAME_BYTES / 4
};

struct request {
    struct list in_core;
    struct rpc_caller rpc_caller;
    Pb__ReplicaRequest__Kind kind;
    struct lease *lease;
    struct numbers parts; /* to keep */
    struct removal {
        struct job job;
        struct checkpoint_ref ref;
    } * removals; /* that were under way when its stocktaking began */
    size_t removal_count;
    bool is_inventory_request, progressed;
    unsigned tries; /* to fetch them */
    size_t pending;
    struct error error;
};

static void count_down(struct core *core, struct request *request, const struct error *error)
{
    if (error->code && !request->error.code)
        error_set(&request->error, error->code, "on node %s, %s", core->settings.node_name,
                  error->text);
    if (--request->pending > 0)
        return;
    rpc_finish(core, request->rpc_caller, &request->error);
    if (request->lease)
        lease_unref(core, request->lease);
    list_remove(&request->in_core);
    numbers_clear(&request->parts);
    free(request->removals);
    free(request);
}

static void fetch_parts(struct core *core, void *owner, const struct error *reconcile_error);

/* The record of a save that is under way has no size yet, and then all final states have to go. */
static void make_room(struct core *core, void *owner, const struct error *reconcile_error)
{
    (void)reconcile_error;
    struct request *request = owner;
    uint64_t bytes = request->lease->commit->bytes ? request->lease->commit->bytes : UINT64_MAX;
    final_states_give_way(core, &request->lease->job, (struct room){bytes, bytes}, fetch_parts,
                          request);
}

/* What the last commit pruned takes room until it has gone. After that, final states give way. */
static void kept(struct core *core, void *owner, struct lease *lease, const struct error *error)
{
    struct request *request = owner;
    if (error->code == ERROR_NO_SPACE &&
        (request->tries == 1 || (request->tries == 2 && final_states_can_give_way(core)))) {
        local_job_await(core, &lease->job, &request->progressed,
                        request->tries == 1 ? fetch_parts : make_room, request);
    } else {
        count_down(core, request, error);
    }
}

static void fetch_parts(struct core *core, void *owner, const struct error *reconcile_error)
{
    (void)reconcile_error;
    struct request *request = owner;
    request->tries++;
    lease_verify(core, request->lease, request->parts.items, request->parts.count, NULL, kept,
                 request);
}

static void keep_parts(struct core *core, struct request *request, const Pb__ReplicaRequest *given)
{
    const Pb__Holding *own = commit_holding(given->commit, core->settings.node);
    for (size_t i = 0; i < given->n_parts; i++) {
        numbers_add(&request->parts, given->parts[i]);
        /* To mend a copy takes no lasting room. */
        request->lease->bounded |= !holding_has(own, given->parts[i]);
    }
    lease_cancel_removal(core, request->lease);
    request->pending++;
    fetch_parts(core, request, NULL);
}

static void part_read(struct core *core, struct task *task)
{
    struct request *request = task->owner;
    if (task->error.code == ERROR_LOST && task->kind != TASK_ARCHIVE_VERIFY)
        lease_repair(core, &task->job, request->lease->commit, &task->part.number, 1);
    count_down(core, request, &task->error);
}

static void read_parts(struct core *core, struct request *request, const Pb__ReplicaRequest *given)
{
    for (size_t i = 0; i < given->n_parts; i++) {
        enum task_kind kind =
            given->kind == PB__REPLICA_REQUEST__KIND__ARCHIVE           ? TASK_ARCHIVE_UPLOAD
            : given->kind == PB__REPLICA_REQUEST__KIND__VERIFY_ARCHIVED ? TASK_ARCHIVE_VERIFY
                                                                        : TASK_VERIFY_PART;
        struct task *task = emit_task(core, kind, &request->lease->job, part_read, request);

        task->archive = archive_recorded_id(core);
        task->part.commit = request->lease->commit;
        task->part.number = given->parts[i];
        request->pending++;
    }
}

/* For an earlier maintainer, perhaps. Two copies from one node would share a draft. */
static bool is_archiving(const struct core *core, const struct job *job,
                         const Pb__CommitRecord *commit)
{
    list_each (struct task, task, &core->tasks, link)
        if (task->kind == TASK_ARCHIVE_UPLOAD && job_equal(&task->job, job) &&
            task->part.commit->checkpoint->id == commit->checkpoint->id)
            return true;
    return false;
}

static bool can_serve(const struct core *core, const struct job *job,
                      const Pb__ReplicaRequest *given, struct error *error)
{
    if (core->stopping)
        return fail(error, ERROR_UNAVAILABLE, "epochd is stopping");
    if (given->kind >= PB__REPLICA_REQUEST__KIND__ARCHIVE && !core->settings.has_archive)
        return fail(error, ERROR_UNAVAILABLE, "epochd has no --archive");
    if (given->kind == PB__REPLICA_REQUEST__KIND__ARCHIVE && is_archiving(core, job, given->commit))
        return fail(error, ERROR_UNAVAILABLE, "an earlier copy to the archive has not ended");
    if (given->kind == PB__REPLICA_REQUEST__KIND__STORE &&
        membership_mode(core, core->settings.node) == PB__NODE_MODE__DRAINING)
        return fail(error, ERROR_UNAVAILABLE, "epochd is draining");
    return true;
}

static struct request *new_request(struct core *core, struct rpc_caller rpc_caller)
{
    struct request *request = memory_new(struct request);
    *request = (struct request){.rpc_caller = rpc_caller, .pending = 1};
    list_append(&core->replica_requests, &request->in_core);
    return request;
}

/* In pages that fit a frame. Each has the index, without which its stocks could be another job's.
 */
static void report_inventory(struct core *core, struct rpc_caller rpc_caller,
                             const Pb__Inventory *whole)
{
    size_t next = 0;
    do {
        Pb__Inventory page = *whole;
        page.checkpoints = whole->n_checkpoints ? &whole->checkpoints[next] : NULL;
        page.n_checkpoints = 0;
        for (size_t bytes = 0; next < whole->n_checkpoints && bytes < INVENTORY_PAGE_BYTES;
             page.n_checkpoints++)
            bytes += protobuf_c_message_get_packed_size(&whole->checkpoints[next++]->base);
        rpc_reply(core, rpc_caller,
                  &(Pb__RpcReply)MESSAGE(rpc_reply, .more = true, .inventory = &page));
    } while (next < whole->n_checkpoints);
}

static void strike_off(Pb__Inventory *inventory, const struct removal *removal)
{
    size_t kept = 0;
    for (size_t i = 0; i < inventory->n_checkpoints; i++) {
        Pb__StoredCheckpoint *stock = inventory->checkpoints[i];
        if (checkpoint_ref_equal(checkpoint_ref_of(stock->commit->checkpoint), removal->ref))
            message_free(stock);
        else
            inventory->checkpoints[kept++] = stock;
    }
    inventory->n_checkpoints = kept;
}

static void stock_taken(struct core *core, struct task *task)
{
    struct request *request = task->owner;
    for (size_t i = 0; i < task->inventory.count; i++) {
        Pb__Inventory *inventory = task->inventory.items[i];
        struct job job;
        job_init(&job, inventory->uid, inventory->job);
        for (size_t j = 0; j < request->removal_count; j++)
            if (job_equal(&request->removals[j].job, &job))
                strike_off(inventory, &request->removals[j]);
        report_inventory(core, request->rpc_caller, inventory);
    }
    count_down(core, request, &task->error);
}

/*
 * A rebuild lists what is found, so that must stay, even if it was here only for a reader. What is
 * being removed already must not be found.
 */
void replica_inventory(struct core *core, struct rpc_caller rpc_caller, bool of_archive)
{
    struct request *request = new_request(core, rpc_caller);
    request->is_inventory_request = true;
    list_each (struct lease, lease, &core->leases, in_core)
        lease->remove_on_release = false;
    list_each (struct task, task, &core->tasks, link)
        if (task->kind == TASK_REMOVE_CHECKPOINT && !of_archive)
            array_append(request->removals, request->removal_count,
                         ((struct removal){task->job, task->ref}));
    emit_task(core, of_archive ? TASK_ARCHIVE_INVENTORY : TASK_INVENTORY, NULL, stock_taken,
              request);
}

bool replica_inventory_is_running(const struct core *core)
{
    list_each (struct request, request, &core->replica_requests, in_core)
        if (request->is_inventory_request)
            return true;
    return false;
}

void replica_request_serve(struct core *core, struct rpc_caller rpc_caller, const struct job *job,
                           const Pb__ReplicaRequest *given)
{
    struct request *request = new_request(core, rpc_caller);
    request->kind = given->kind;
    request->lease = lease_new(core, job, given->commit);

    struct error error = {0};
    bool accepted = can_serve(core, job, given, &error);
    if (accepted && given->kind == PB__REPLICA_REQUEST__KIND__STORE)
        keep_parts(core, request, given);
    else if (accepted)
        read_parts(core, request, given);
    count_down(core, request, &error);
}

/* Work that is queued behind other work is not stuck. Nor is a stuck archive worth a second try. */
void replica_requests_tick(struct core *core)
{
    list_each (struct request, request, &core->replica_requests, in_core)
        if (core->disk_progressed || request->kind == PB__REPLICA_REQUEST__KIND__ARCHIVE)
            rpc_reply(core, request->rpc_caller, &(Pb__RpcReply)MESSAGE(rpc_reply, .more = true));
}
