#include "daemon/core/coordinator/coordinator.h"

#include "daemon/core/coordinator/call.h"
#include "daemon/core/coordinator/claim.h"
#include "daemon/core/coordinator/muster.h"
#include "daemon/core/coordinator/reject.h"
#include "daemon/core/coordinator/save.h"

static void deliver(struct core *core, struct attempt *attempt, uint64_t sender,
                    const Pb__Peer *message)
{
    switch (message->body_case) {
    case PB__PEER__BODY_PRESENCE:
        muster_set_presence(core, attempt, message->presence);
        break;
    case PB__PEER__BODY_OFFER:
        saves_offer(core, attempt, sender, message->offer);
        break;
    case PB__PEER__BODY_VOTE:
        saves_vote(core, attempt, sender, message->vote);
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
    default:
        attempt->disk_moved_ms = core->now.steady_ms;
        break;
    }
    attempt->moved |= message->body_case != PB__PEER__BODY_PRESENCE;
    attempt_advance(core, attempt);
}

bool coordinator_receive(struct core *core, uint64_t sender, const struct job *job,
                         const Pb__Peer *message)
{
    struct attempt *attempt = attempt_find(core, job, message->attempt);
    switch (message->body_case) {
    case PB__PEER__BODY_ENLIST:
        if (message->enlist->join->rank == 0)
            claim_begin(core, job, message->enlist->session, message->enlist);
        else
            muster_enlist(core, attempt, sender, job, message->enlist);
        return true;
    case PB__PEER__BODY_PURGE:
        claim_begin(core, job, message->purge->session, NULL);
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
        if (attempt)
            deliver(core, attempt, sender, message);
        return true;
    default:
        return false;
    }
}

void coordinator_tick(struct core *core)
{
    claims_tick(core);
    list_each (struct attempt, attempt, &core->attempts, in_core) {
        if (attempt->moved)
            attempt_broadcast(core, attempt, PEER(PROGRESS, progress, EMPTY_MESSAGE));
        attempt->moved = false;
        muster_tick(core, attempt);
        saves_tick(core, attempt);
        call_tick(core, attempt);
        attempt_advance(core, attempt);
    }
}

uint32_t coordinator_count_workers(struct core *core, const struct job *job, uint64_t attempt)
{
    const struct attempt *found = attempt_find(core, job, attempt);
    return found ? (uint32_t)found->joined.present.count - found->gone : 0;
}

bool coordinator_is_forming(struct core *core, const struct job *job, uint64_t attempt)
{
    const struct attempt *found = attempt_find(core, job, attempt);
    return found && found->state == ATTEMPT_FORMING;
}
