#include "daemon/core/replica/replica_service.h"

#include <stdlib.h>

#include "common/error.h"
#include "daemon/base/list.h"
#include "daemon/base/memory.h"
#include "daemon/core/archive/monitor.h"
#include "daemon/core/cluster/peers.h"
#include "daemon/core/cluster/rpc.h"
#include "daemon/core/replica/final_states.h"
#include "daemon/core/replica/lease.h"
#include "daemon/core/replica/local_job.h"
#include "daemon/core/replica/room.h"
#include "daemon/core/replica/verify.h"
#include "daemon/core/state/fanout.h"
#include "daemon/core/state/state.h"
#include "daemon/model/copies.h"
#include "daemon/model/layout.h"
#include "daemon/model/message.h"
#include "daemon/model/task.h"

struct request {
    struct list in_core;
    struct rpc_caller caller;
    Pb__ReplicaRequest__Kind kind;
    struct lease *lease;
    struct numbers parts; /* to keep */
    bool progressed;
    unsigned tries; /* to fetch them */
    struct fanout work;
};

static void finish(struct core *core, void *owner, const struct error *error)
{
    struct request *request = owner;
    struct error located = *error;
    if (error->code)
        error_set(&located, error->code, "on node %s, %s", core->settings.node_name, error->text);
    rpc_finish(core, request->caller, &located);
    lease_unref(core, request->lease);
    list_remove(&request->in_core);
    numbers_clear(&request->parts);
    free(request);
}

static void fetch_parts(struct core *core, void *owner, const struct error *reconcile_error);

/* The record of a save that is under way has no size yet, and then all final states have to go. */
static void make_room(struct core *core, void *owner, const struct error *reconcile_error)
{
    (void)reconcile_error;
    struct request *request = owner;
    uint64_t bytes = request->lease->commit->bytes ? request->lease->commit->bytes : UINT64_MAX;
    room_make(core, &request->lease->job, (struct room){bytes, bytes}, fetch_parts, request);
}

/* What the last commit pruned takes room until it has gone. After that, final states give way. */
static void fetched(struct core *core, void *owner, struct lease *lease, const struct error *error)
{
    struct request *request = owner;
    if (error->code == ERROR_NO_SPACE && request->tries <= 2) {
        local_job_await(core, &lease->job, &request->progressed,
                        request->tries == 1 ? fetch_parts : make_room, request);
    } else {
        fanout_finish(core, &request->work, error);
    }
}

static void fetch_parts(struct core *core, void *owner, const struct error *reconcile_error)
{
    (void)reconcile_error;
    struct request *request = owner;
    request->tries++;
    lease_verify(core, request->lease, request->parts.items, request->parts.count, NULL, fetched,
                 request);
}

static void store_parts(struct core *core, struct request *request, const Pb__ReplicaRequest *given)
{
    const Pb__Holding *own = commit_holding(given->commit, core->settings.node);
    for (size_t i = 0; i < given->n_parts; i++) {
        numbers_add(&request->parts, given->parts[i]);
        /* To repair a copy takes no lasting room. */
        request->lease->bounded |= !holding_has(own, given->parts[i]);
    }
    lease_cancel_removal(core, request->lease);
    fanout_add(&request->work);
    fetch_parts(core, request, NULL);
}

static void part_read(struct core *core, struct task *task)
{
    struct request *request = task->owner;
    if (task->kind == TASK_ARCHIVE_UPLOAD && !task->error.code)
        core->counters.archived_bytes += task->part.bytes;
    if (task->error.code == ERROR_LOST)
        lease_repair(core, &task->job, request->lease->commit, &task->part.number, 1);
    fanout_finish(core, &request->work, &task->error);
}

static void read_parts(struct core *core, struct request *request, const Pb__ReplicaRequest *given)
{
    for (size_t i = 0; i < given->n_parts; i++) {
        enum task_kind kind = given->kind == PB__REPLICA_REQUEST__KIND__ARCHIVE
                                  ? TASK_ARCHIVE_UPLOAD
                                  : TASK_VERIFY_PART;
        struct task *task = emit_task(core, kind, &request->lease->job, part_read, request);

        task->archive = archive_recorded_id(core);
        task->part.commit = request->lease->commit;
        task->part.number = given->parts[i];
        task->part.is_absence_loss = given->commit->archival == PB__ARCHIVAL__ARCHIVED;
        fanout_add(&request->work);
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
    if (given->kind == PB__REPLICA_REQUEST__KIND__ARCHIVE ? core->winding_down : core->stopping)
        return fail(error, ERROR_UNAVAILABLE, "epochd is stopping");
    if (given->kind == PB__REPLICA_REQUEST__KIND__ARCHIVE && !core->settings.archive)
        return fail(error, ERROR_UNAVAILABLE, "epochd has no --archive");
    if (given->kind == PB__REPLICA_REQUEST__KIND__ARCHIVE && is_archiving(core, job, given->commit))
        return fail(error, ERROR_UNAVAILABLE, "an earlier copy to the archive has not ended");
    if (given->kind == PB__REPLICA_REQUEST__KIND__STORE &&
        peer_mode(core, core->settings.node) == PB__NODE_MODE__DRAINING)
        return fail(error, ERROR_UNAVAILABLE, "epochd is draining");
    if (given->kind == PB__REPLICA_REQUEST__KIND__STORE && core->disk_problem.code)
        return fail(error, ERROR_UNAVAILABLE, "the disk is stuck");
    return true;
}

void replica_request_serve(struct core *core, struct rpc_caller caller, const struct job *job,
                           const Pb__ReplicaRequest *given)
{
    struct request *request = memory_new(struct request);
    request->caller = caller;
    list_append(&core->replica_requests, &request->in_core);
    fanout_begin(&request->work, finish, request);
    request->kind = given->kind;
    request->lease = lease_new(core, job, given->commit);

    struct error error = {0};
    bool accepted = can_serve(core, job, given, &error);
    if (accepted && given->kind == PB__REPLICA_REQUEST__KIND__STORE)
        store_parts(core, request, given);
    else if (accepted)
        read_parts(core, request, given);
    fanout_finish(core, &request->work, &error);
}

/* Work that is queued behind other work is not stuck. Nor is a stuck archive worth a second try. */
void replica_requests_tick(struct core *core)
{
    list_each (struct request, request, &core->replica_requests, in_core)
        if (core->disk_progressed || request->kind == PB__REPLICA_REQUEST__KIND__ARCHIVE)
            rpc_reply(core, request->caller, &(Pb__RpcReply)MESSAGE(rpc_reply, .more = true));
}
