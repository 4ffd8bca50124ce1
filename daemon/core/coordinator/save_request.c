/* The chief makes the proposal its own. Any save that begins after the request answers it. */
#include "daemon/core/coordinator/save_request.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <syslog.h>

#include "common/error.h"
#include "daemon/base/list.h"
#include "daemon/base/memory.h"
#include "daemon/core/cluster/rpc.h"
#include "daemon/core/coordinator/attempt.h"
#include "daemon/core/state/state.h"
#include "daemon/model/message.h"
#include "proto/protocol.h"

struct save_request {
    struct list link;
    struct rpc_caller caller;
    Pb__SaveRequest *given;
    char *series;
    uint64_t saves_before;
    int64_t since_ms;
    Pb__Commit *commit;
};

void save_requests_add(struct core *core, struct attempt *attempt, struct rpc_caller caller,
                       const Pb__SaveRequest *given)
{
    if (!attempt || attempt->state != ATTEMPT_RUNNING || attempt->gone ||
        attempt->ranks[0].presence == PB__PRESENCE__STATE__AWAY) {
        struct error error;
        error_set(&error, ERROR_UNAVAILABLE,
                  "this job is not running with all its ranks; see `epochctl jobs`");
        rpc_finish(core, caller, &error);
        return;
    }
    struct save_request *save_request = memory_new(struct save_request);
    *save_request = (struct save_request){.caller = caller,
                                          .given = message_copy(given),
                                          .saves_before = attempt->saves_begun,
                                          .since_ms = core->now.steady_ms};
    save_request->series =
        given->selection->series ? save_request->given->selection->series : BACKUP_SERIES;
    list_append(&attempt->save_requests, &save_request->link);

    attempt_log(core, LOG_NOTICE, attempt, "an operator asks for a save%s",
                given->stop ? " and a stop" : "");
    Pb__Proposal proposal =
        MESSAGE(proposal, .series = save_request->series,
                .kind = given->stop ? PB__PROPOSAL__KIND__STOP : PB__PROPOSAL__KIND__SAVE);
    attempt_send(core, attempt, attempt->members[0]->node, NOTICE(PROPOSAL, proposal, &proposal));
}

static void answer(struct core *core, struct save_request *save_request, Pb__Error *failure)
{
    rpc_reply(
        core, save_request->caller,
        &(Pb__RpcReply)MESSAGE(rpc_reply, .commit = save_request->commit, .failure = failure));
    list_remove(&save_request->link);
    message_free(save_request->given);
    message_free(save_request->commit);
    free(save_request);
}

static bool would_meet(const struct save_request *save_request, const char *series, uint64_t serial)
{
    return serial > save_request->saves_before && strcmp(series, save_request->series) == 0;
}

bool save_requests_wait_for(const struct attempt *attempt, const char *series, uint64_t serial,
                            int64_t overdue_ms)
{
    list_each (struct save_request, save_request, &attempt->save_requests, link)
        if (!save_request->commit &&
            would_meet(save_request, series,
                       save_request->since_ms <= overdue_ms ? UINT64_MAX : serial))
            return true;
    return false;
}

void save_requests_note_end(struct core *core, struct attempt *attempt, const char *series,
                            uint64_t serial, const Pb__SaveEnd *save_end)
{
    list_each (struct save_request, save_request, &attempt->save_requests, link) {
        if (!would_meet(save_request, series, serial))
            continue;
        if (save_end->commit) {
            message_free(save_request->commit);
            save_request->commit = message_copy(save_end->commit);
        }
        if (save_end->failure || (save_end->commit && !save_request->given->stop))
            answer(core, save_request, save_end->failure);
    }
}

void save_requests_tick(struct core *core, struct attempt *attempt)
{
    list_each (struct save_request, save_request, &attempt->save_requests, link) {
        if (core->now.steady_ms - save_request->since_ms < save_request->given->wait_ms) {
            rpc_reply(core, save_request->caller, &(Pb__RpcReply)MESSAGE(rpc_reply, .more = true));
            continue;
        }
        struct error error;
        double seconds = (double)save_request->given->wait_ms / 1000;
        if (save_request->commit)
            error_set(&error, ERROR_TIMEOUT,
                      "the job has saved checkpoint %" PRIu64 ", but is still running after %g s; "
                      "it stops only if it looks at should_stop",
                      save_request->commit->id, seconds);
        else
            error_set(&error, ERROR_TIMEOUT,
                      "the job has not saved within %g s; the request stands, and is met when it "
                      "next calls should_save for the series \"%s\"",
                      seconds, save_request->series);
        answer(core, save_request, WIRE_ERROR(&error));
    }
}

void save_requests_conclude(struct core *core, struct attempt *attempt)
{
    struct error unmet;
    if (attempt->away)
        error_set(&unmet, ERROR_UNAVAILABLE, "the job's ranks went out of reach; ask again");
    else
        error_set(&unmet, ERROR_PEER_LOST, "the job has ended without saving");
    list_each (struct save_request, save_request, &attempt->save_requests, link) {
        bool met = !attempt->away && (save_request->commit || attempt->ledger.record->finished);
        answer(core, save_request, met ? NULL : WIRE_ERROR(&unmet));
    }
}
