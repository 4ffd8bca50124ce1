#include "daemon/core/coordinator/coordinator.h"

#include "common/error.h"
#include "daemon/base/list.h"
#include "daemon/core/cluster/rpc.h"
#include "daemon/core/coordinator/advance.h"
#include "daemon/core/coordinator/attempt.h"
#include "daemon/core/coordinator/attempt_txn.h"
#include "daemon/core/coordinator/catalog_stop.h"
#include "daemon/core/coordinator/clean_exit.h"
#include "daemon/core/coordinator/collective.h"
#include "daemon/core/coordinator/commit.h"
#include "daemon/core/coordinator/health.h"
#include "daemon/core/coordinator/launch_end.h"
#include "daemon/core/coordinator/presence.h"
#include "daemon/core/coordinator/reject.h"
#include "daemon/core/coordinator/rendezvous.h"
#include "daemon/core/coordinator/restore.h"
#include "daemon/core/coordinator/save.h"
#include "daemon/core/coordinator/save_agreement.h"
#include "daemon/core/coordinator/save_request.h"
#include "daemon/core/coordinator/takeover.h"
#include "daemon/core/state/state.h"
#include "daemon/model/job_table.h"
#include "daemon/model/layout.h"
#include "daemon/model/message.h"

/* What goes on while a job is stuck must not keep its workers' waits from ending. */
static bool is_progress(Pb__Peer__BodyCase kind)
{
    return kind != PB__PEER__BODY_PRESENCE && kind != PB__PEER__BODY_PROPOSAL &&
           kind != PB__PEER__BODY_PROMISE;
}

static void deliver(struct core *core, struct attempt *attempt, uint64_t sender,
                    const Pb__Peer *message)
{
    switch (message->body_case) {
    case PB__PEER__BODY_PRESENCE:
        presence_set(core, attempt, message->presence);
        break;
    case PB__PEER__BODY_OFFER:
        saves_offer(core, attempt, sender, message->offer);
        break;
    case PB__PEER__BODY_FLUSH:
        saves_await(attempt, message->flush);
        break;
    case PB__PEER__BODY_VOTE:
        commit_vote(core, attempt, sender, message->vote);
        break;
    case PB__PEER__BODY_CALL:
        collective_arrive(core, attempt, message->call);
        break;
    case PB__PEER__BODY_RESTORE_CHECK_RESULT:
        if (attempt->restore)
            restore_checked(core, attempt, sender, message->restore_check_result);
        break;
    case PB__PEER__BODY_REJECTION:
        rejections_add(attempt, sender, message->rejection);
        break;
    case PB__PEER__BODY_PROPOSAL:
        save_agreement_propose(core, attempt, sender, message->proposal);
        break;
    case PB__PEER__BODY_PROMISE:
        save_agreement_promise(core, attempt, message->promise);
        break;
    default:
        attempt->disk_progressed_ms = core->now.steady_ms;
        break;
    }
    attempt->progressed |= is_progress(message->body_case);
    attempt_advance(core, attempt);
}

static struct attempt *find_launch(struct core *core, const struct job *job, uint64_t launch)
{
    const struct list *attempts = job_table_find(&core->attempts_by_job, job);
    list_each (struct attempt, attempt, attempts, in_job)
        if (attempt->ledger.record->launch == launch)
            return attempt;
    return NULL;
}

static void join_request(struct core *core, struct attempt *attempt, uint64_t sender,
                         const struct job *job, const Pb__JoinRequest *join_request)
{
    const Pb__Join *join = join_request->join;
    if (join->resume)
        attempt = find_launch(core, job, join->resume->launch);
    if (join->rank != 0 || (join->resume && attempt))
        rendezvous_join_request(core, attempt, sender, job, join_request);
    else if (sender == core->settings.node)
        takeover_begin(core, job, join_request->session, join_request);
}

/* Not after a resignation, when the node keeps its offer for the next coordinator. */
static void refuse_offer(struct core *core, uint64_t sender, const struct job *job,
                         const Pb__Peer *message)
{
    struct error error;
    error_set(&error, ERROR_PEER_LOST,
              "the save at %s failed: its attempt has ended on node %s, where the chief runs",
              position_describe(message->offer->position).text, core->settings.node_name);
    Pb__SaveEnd save_end =
        MESSAGE(save_end, .key = message->offer->key, .failure = WIRE_ERROR(&error));
    emit_to_peer(core, sender, job, message->attempt, PEER(SAVE_END, save_end, &save_end));
}

bool coordinator_receive(struct core *core, uint64_t sender, const struct job *job,
                         const Pb__Peer *message)
{
    struct attempt *attempt = attempt_find(core, job, message->attempt);
    switch (message->body_case) {
    case PB__PEER__BODY_JOIN_REQUEST:
        join_request(core, attempt, sender, job, message->join_request);
        return true;
    case PB__PEER__BODY_ATTEMPT_STATUS:
        health_report(core, attempt, (struct rpc_caller){sender, message->rpc});
        return true;
    case PB__PEER__BODY_SAVE_REQUEST:
        save_requests_add(core, attempt, (struct rpc_caller){sender, message->rpc},
                          message->save_request);
        return true;
    case PB__PEER__BODY_CATALOG_STOP:
        catalog_stop_begin(core, (struct rpc_caller){sender, message->rpc});
        return true;
    case PB__PEER__BODY_EXIT:
        clean_exits_add(core, job, (struct rpc_caller){sender, message->rpc}, message->exit);
        return true;
    case PB__PEER__BODY_CLOSE_JOB:
        if (sender == core->settings.node)
            takeover_begin(core, job, message->close_job->session, NULL);
        return true;
    case PB__PEER__BODY_YIELD:
        rendezvous_yield(core, attempt, sender, job, message);
        return true;
    case PB__PEER__BODY_YIELD_ANSWER:
        takeover_answered(core, message->attempt, message->yield_answer);
        return true;
    case PB__PEER__BODY_PRESENCE:
    case PB__PEER__BODY_OFFER:
    case PB__PEER__BODY_FLUSH:
    case PB__PEER__BODY_VOTE:
    case PB__PEER__BODY_CALL:
    case PB__PEER__BODY_RESTORE_CHECK_RESULT:
    case PB__PEER__BODY_REJECTION:
    case PB__PEER__BODY_WORKING:
    case PB__PEER__BODY_PROPOSAL:
    case PB__PEER__BODY_PROMISE:
        if (attempt)
            deliver(core, attempt, sender, message);
        else if (message->body_case == PB__PEER__BODY_OFFER && !core->stopping)
            refuse_offer(core, sender, job, message);
        return true;
    default:
        return false;
    }
}

/* Each notice wakes every rank. They wait 2 s beyond their time-outs, so few are needed. */
static void show_progress(struct core *core, struct attempt *attempt)
{
    attempt->has_unshown_progress |= attempt->progressed;
    attempt->progressed = false;
    if (!attempt->has_unshown_progress ||
        core->now.steady_ms - attempt->progress_shown_ms < 3 * TICK_MS)
        return;
    attempt_broadcast(core, attempt, PEER(PROGRESS, progress, EMPTY_MESSAGE));
    attempt->has_unshown_progress = false;
    attempt->progress_shown_ms = core->now.steady_ms;
}

void coordinator_tick(struct core *core)
{
    takeovers_tick(core);
    clean_exits_tick(core);
    launch_ends_tick(core);
    catalog_stop_tick(core);
    list_each (struct attempt, attempt, &core->attempts, in_core) {
        show_progress(core, attempt);
        /* The catalog was rebuilt, and no attempt outlives that. */
        if (attempt->ledger.catalog != core->catalog && attempt->state == ATTEMPT_RUNNING &&
            !attempt->txn)
            attempt_supersede(core, attempt, ATTEMPT_FENCED);
        attempt_txn_tick(core, attempt);
        rendezvous_tick(core, attempt);
        if (!core->stopping)
            presence_publish_absence(core, attempt);
        saves_tick(core, attempt);
        collective_tick(core, attempt);
        save_requests_tick(core, attempt);
        attempt_advance(core, attempt);
    }
}

void coordinator_lose_node(struct core *core, uint64_t node, int64_t silent_ms)
{
    takeovers_lose_node(core, node);
    list_each (struct attempt, attempt, &core->attempts, in_core) {
        presence_lose_node(core, attempt, node, core->now.steady_ms - silent_ms);
        attempt_advance(core, attempt);
    }
}
