#include "daemon/core/coordinator/reject.h"

#include <inttypes.h>
#include <stdlib.h>
#include <syslog.h>

#include "common/error.h"
#include "daemon/base/list.h"
#include "daemon/base/memory.h"
#include "daemon/core/coordinator/attempt.h"
#include "daemon/core/coordinator/attempt_txn.h"
#include "daemon/core/coordinator/save.h"
#include "daemon/core/state/state.h"
#include "daemon/model/change.h"
#include "daemon/model/ledger.h"
#include "daemon/model/message.h"
#include "daemon/model/run.h"

struct rejection {
    struct list link;
    uint64_t sender;
    Pb__Rejection *message;
};

void rejections_add(struct attempt *attempt, uint64_t sender, const Pb__Rejection *message)
{
    struct rejection *rejection = memory_new(struct rejection);
    rejection->sender = sender;
    rejection->message = message_copy(message);
    list_append(&attempt->rejections, &rejection->link);
}

static struct rejection *first_rejection(struct attempt *attempt)
{
    return list_first(&attempt->rejections, struct rejection, link);
}

static void answer(struct core *core, struct attempt *attempt, struct rejection *rejection,
                   const struct error *error)
{
    Pb__Answer answer =
        MESSAGE(answer, .session = rejection->message->session, .failure = WIRE_ERROR(error));
    attempt_send(core, attempt, rejection->sender, PEER(ANSWER, answer, &answer));
    list_remove(&rejection->link);
    message_free(rejection->message);
    free(rejection);
}

static void describe_rejection(struct core *core, struct attempt *attempt, struct change *change)
{
    (void)core;
    const Pb__Reject *reject = first_rejection(attempt)->message->reject;
    const Pb__CommitRecord *commit = ledger_find(&attempt->ledger, reject->id);
    change_make_final(change);
    if (commit)
        change_set_condition(change, commit, PB__CONDITION__REJECTED, reject->reason);
}

static void rejected(struct core *core, struct attempt *attempt, const struct error *error,
                     bool in_doubt)
{
    (void)in_doubt;
    struct rejection *rejection = first_rejection(attempt);
    const Pb__Rejection *message = rejection->message;
    if (!error->code) {
        struct error refusal;
        error_set(&refusal, ERROR_INVALID,
                  "rank %" PRIu32 " rejected checkpoint %" PRIu64
                  ", so all ranks must restore again; its reason: %s",
                  message->rank, message->reject->id, message->reject->reason);
        attempt_log(core, LOG_WARNING, attempt, "%s", refusal.text);
        const Pb__CommitRecord *commit = ledger_find(&attempt->ledger, message->reject->id);
        attempt->must_restore |= commit && commit_is_resumable(commit);
        attempt_refuse_saves(core, attempt, &refusal);
        saves_fail_refused(core, attempt);
    }
    answer(core, attempt, rejection, error);
}

void rejections_advance(struct core *core, struct attempt *attempt)
{
    static const struct txn txn = {describe_rejection, rejected};
    list_each (struct rejection, rejection, &attempt->rejections, link) {
        if (attempt->txn)
            return;
        const Pb__CommitRecord *commit =
            ledger_find(&attempt->ledger, rejection->message->reject->id);
        if (attempt_is_superseded(attempt))
            answer(core, attempt, rejection, &attempt->refusal);
        else if (commit && commit->condition == PB__CONDITION__REJECTED)
            answer(core, attempt, rejection, NULL); /* another rank was quicker */
        else
            attempt_txn_run(core, attempt, &txn);
    }
}
