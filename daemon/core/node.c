#include "daemon/core/node.h"

#include <stdlib.h>

#include "daemon/base/list.h"
#include "daemon/base/memory.h"
#include "daemon/core/admin/edit.h"
#include "daemon/core/admin/reader.h"
#include "daemon/core/admin/status.h"
#include "daemon/core/cluster/membership_sync.h"
#include "daemon/core/cluster/registration.h"
#include "daemon/core/cluster/rpc.h"
#include "daemon/core/maintenance/scrub.h"
#include "daemon/core/replica/account.h"
#include "daemon/core/replica/fetch.h"
#include "daemon/core/replica/inventory.h"
#include "daemon/core/replica/lease.h"
#include "daemon/core/replica/local_job.h"
#include "daemon/core/replica/remote_lease.h"
#include "daemon/core/replica/replica_service.h"
#include "daemon/core/replica/resident.h"
#include "daemon/core/replica/temp_cleanup.h"
#include "daemon/core/request.h"
#include "daemon/core/state/state.h"
#include "daemon/core/worker/coordinator_link.h"
#include "daemon/core/worker/dismissal.h"
#include "daemon/core/worker/join.h"
#include "daemon/core/worker/lifecycle.h"
#include "daemon/core/worker/local_group.h"
#include "daemon/core/worker/quota.h"
#include "daemon/core/worker/session.h"
#include "daemon/model/event.h"
#include "daemon/model/layout.h"
#include "daemon/model/message.h"
#include "daemon/model/task.h"

static void store_scanned(struct core *core, struct task *task)
{
    /* Serving a store that cannot be compared with the catalog could start its jobs afresh. */
    if (task->error.code) {
        emit(core,
             (struct action){.kind = ACTION_FAILED, .text = memory_copy_text(task->error.text)});
        return;
    }
    for (size_t i = 0; i < task->jobs.count; i++)
        local_job_reconcile_soon(core, &task->jobs.items[i]);
    if (task->jobs.count)
        registration_note_job(core);
    membership_sync_begin(core);
}

void node_recover(struct core *core)
{
    quota_tick(core);
    emit_task(core, TASK_SCAN_STORE, NULL, store_scanned, NULL);
}

void node_free(struct core *core)
{
    remote_leases_free(core);
    local_jobs_free(core);
    accounts_free(core);
    temp_cleanup_free(core);
    free(core->by_connection);
}

void node_tick(struct core *core)
{
    fetches_tick(core);
    replica_requests_tick(core);
    inventories_tick(core);
    requests_retry(core);
    list_each (struct session, session, &core->sessions, in_core)
        session_tick(core, session);
    dismissal_tick(core);
    list_each (struct session, session, &core->sessions, in_core)
        join_tick(core, session);
    list_each (struct local_group, group, &core->groups, in_core) {
        local_group_tick(core, group);
        coordinator_link_tick(core, group);
    }
    readers_tick(core);
    local_jobs_tick(core);
    residents_tick(core);
    scrub_tick(core);
    temp_cleanup_tick(core);
    quota_tick(core);
}

void node_lose_peer(struct core *core, uint64_t node, int64_t silent_ms)
{
    fetches_lose_node(core, node);
    remote_leases_lose_node(core, node);
    list_each (struct session, session, &core->sessions, in_core)
        join_lose_node(core, session, node);
    coordinator_link_lose(core, node, silent_ms);
}

static void receive_answer(struct core *core, uint64_t sender, const struct job *job,
                           const Pb__Peer *message)
{
    const Pb__Answer *answer = message->answer;
    struct session *session = session_find(core, answer->session);
    if (!session) {
        if (answer->has_admitted_rank)
            join_withdraw(core, sender, job, message);
    } else if (session->search.asked == sender) {
        join_answered(core, session, sender, message);
    } else if (session->state == SESSION_UNJOINED) {
        /* A CloseJob is only ever sent to this node's own coordinator. */
        if (sender == core->settings.node)
            job_edit_closed(core, session, answer);
    } else if (session_is_serving(session, PB__REQUEST__BODY_REJECT)) {
        session_finish_with(core, session, answer->failure);
    }
}

void node_receive(struct core *core, uint64_t sender, const struct job *job,
                  const Pb__Peer *message)
{
    struct rpc_caller caller = {sender, message->rpc};
    switch (message->body_case) {
    case PB__PEER__BODY_ANSWER:
        receive_answer(core, sender, job, message);
        break;
    case PB__PEER__BODY_EXCERPT:
        local_job_receive(core, job, message->excerpt);
        break;
    case PB__PEER__BODY_REMINDER:
        local_job_remind(core, job);
        break;
    case PB__PEER__BODY_DISCARD:
        remove_unless_leased(core, job, checkpoint_ref_of(message->discard));
        break;
    case PB__PEER__BODY_RECONCILE:
        local_job_reconcile_soon(core, job);
        break;
    case PB__PEER__BODY_LEASE_REQUEST:
        remote_lease_grant(core, caller, job, message->lease_request);
        break;
    case PB__PEER__BODY_LEASE_RELEASE:
        remote_lease_end(core, sender, message->lease_release);
        break;
    case PB__PEER__BODY_PROBE:
        status_answer_probe(core, caller);
        break;
    case PB__PEER__BODY_USAGE_REQUEST:
        status_answer_usage(core, caller, message->usage_request);
        break;
    case PB__PEER__BODY_REPLICA_REQUEST:
        replica_request_serve(core, caller, job, message->replica_request);
        break;
    case PB__PEER__BODY_INVENTORY_REQUEST:
        inventory_serve(core, caller, message->inventory_request->archive);
        break;
    case PB__PEER__BODY_ADOPT:
        registration_adopt(core, caller, message->adopt);
        break;
    case PB__PEER__BODY_RPC_REPLY:
        rpcs_receive_reply(core, sender, message);
        break;
    default:
        coordinator_link_receive(core, sender, job, message);
    }
}
