#include "daemon/core/coordinator/coordinator.h"

#include "daemon/core/cluster/errand.h"
#include "daemon/core/coordinator/ballot.h"
#include "daemon/core/coordinator/call.h"
#include "daemon/core/coordinator/claim.h"
#include "daemon/core/coordinator/exits.h"
#include "daemon/core/coordinator/health.h"
#include "daemon/core/coordinator/muster.h"
#include "daemon/core/coordinator/presence.h"
#include "daemon/core/coordinator/reject.h"
#include "daemon/core/coordinator/save.h"
#include "daemon/core/coordinator/save_request.h"
#include "daemon/core/coordinator/writing.h"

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
    case PB__PEER__BODY_VOTE:
        writing_vote(core, attempt, sender, message->vote);
        break;
    case PB__PEER__BODY_CALL:
        call_arrive(core, attempt, message->call);
        break;
    case PB__PEER__BODY_CHECKED:
        call_checked(core, attempt, sender, message->checked);
        break;
    case PB__PEER__BODY_REJECTION:
        rejections_add(attempt, sender, message->rejection);
        break;
    case PB__PEER__BODY_PROPOSAL:
        ballot_proposal(core, attempt, sender, message->proposal);
        break;
    case PB__PEER__BODY_PROMISE:
        ballot_promise(core, attempt, message->promise);
        break;
    default:
        attempt->disk_moved_ms = core->now.steady_ms;
        break;
    }
    attempt->moved |= is_progress(message->body_case);
    attempt_advance(core, attempt);
}

static struct attempt *find_launch(struct core *core, const struct job *job, uint64_t launch)
{
    const struct list *attempts = job_index_find(&core->attempts_by_job, job);
    list_each (struct attempt, attempt, attempts, in_job)
        if (attempt->ledger.record->launch == launch)
            return attempt;
    return NULL;
}

static void enlist(struct core *core, struct attempt *attempt, uint64_t sender,
                   const struct job *job, const Pb__Enlist *enlist)
{
    const Pb__Join *join = enlist->join;
    if (join->resume)
        attempt = find_launch(core, job, join->resume->launch);
    if (join->rank != 0 || (join->resume && attempt))
        muster_enlist(core, attempt, sender, job, enlist);
    else if (sender == core->settings.node)
        claim_begin(core, job, enlist->session, enlist);
}

/* A daemon that is stopping ends its attempt with the chief, and others may still hand over. */
static void refuse_offer(struct core *core, uint64_t sender, const struct job *job,
                         const Pb__Peer *message)
{
    struct error error;
    error_set(&error, ERROR_PEER_LOST,
              "the save at %s failed: epochd on node %s, where the chief runs, is stopping",
              position_describe(message->offer->position).text, core->settings.node_name);
    Pb__Settle settle = MESSAGE(settle, .key = message->offer->key, .failure = WIRE_ERROR(&error));
    emit_to_peer(core, sender, job, message->attempt, PEER(SETTLE, settle, &settle));
}

bool coordinator_receive(struct core *core, uint64_t sender, const struct job *job,
                         const Pb__Peer *message)
{
    struct attempt *attempt = attempt_find(core, job, message->attempt);
    switch (message->body_case) {
    case PB__PEER__BODY_ENLIST:
        enlist(core, attempt, sender, job, message->enlist);
        return true;
    case PB__PEER__BODY_CENSUS:
        health_report(core, attempt, (struct asker){sender, message->errand});
        return true;
    case PB__PEER__BODY_SAVE_REQUEST:
        save_requests_add(core, attempt, (struct asker){sender, message->errand},
                          message->save_request);
        return true;
    case PB__PEER__BODY_EXIT:
        exits_add(core, job, (struct asker){sender, message->errand}, message->exit);
        return true;
    case PB__PEER__BODY_SEIZE:
        if (sender == core->settings.node)
            claim_begin(core, job, message->seize->session, NULL);
        return true;
    case PB__PEER__BODY_YIELD:
        muster_yield(core, attempt, sender, job, message);
        return true;
    case PB__PEER__BODY_YIELD_ANSWER:
        claim_answered(core, message->attempt, message->yield_answer);
        return true;
    case PB__PEER__BODY_PRESENCE:
    case PB__PEER__BODY_OFFER:
    case PB__PEER__BODY_VOTE:
    case PB__PEER__BODY_CALL:
    case PB__PEER__BODY_CHECKED:
    case PB__PEER__BODY_REJECTION:
    case PB__PEER__BODY_WORKING:
    case PB__PEER__BODY_PROPOSAL:
    case PB__PEER__BODY_PROMISE:
        if (attempt)
            deliver(core, attempt, sender, message);
        else if (message->body_case == PB__PEER__BODY_OFFER)
            refuse_offer(core, sender, job, message);
        return true;
    default:
        return false;
    }
}

void coordinator_tick(struct core *core)
{
    claims_tick(core);
    exits_tick(core);
    list_each (struct attempt, attempt, &core->attempts, in_core) {
        if (attempt->moved)
            attempt_broadcast(core, attempt, PEER(PROGRESS, progress, EMPTY_MESSAGE));
        attempt->moved = false;
        /* The catalog was rebuilt, and no attempt outlives that. */
        if (attempt->ledger.catalog != core->catalog && attempt->state == ATTEMPT_RUNNING &&
            !attempt->recorder)
            attempt_supersede(core, attempt, ATTEMPT_FENCED);
        muster_tick(core, attempt);
        if (!core->stopping)
            presence_publish_absence(core, attempt);
        saves_tick(core, attempt);
        call_tick(core, attempt);
        save_requests_tick(core, attempt);
        attempt_advance(core, attempt);
    }
}

void coordinator_lose_node(struct core *core, uint64_t node, int64_t silent_ms)
{
    claims_lose_node(core, node);
    list_each (struct attempt, attempt, &core->attempts, in_core) {
        presence_lose_node(core, attempt, node, core->now.steady_ms - silent_ms);
        attempt_advance(core, attempt);
    }
}

bool coordinator_is_active(struct core *core, const struct job *job)
{
    return !list_is_empty(job_index_find(&core->attempts_by_job, job)) ||
           claim_is_under_way(core, job);
}
