#include "daemon/core/coordinator/advance.h"

#include <inttypes.h>
#include <stdlib.h>
#include <syslog.h>

#include "common/error.h"
#include "daemon/base/list.h"
#include "daemon/base/map.h"
#include "daemon/base/memory.h"
#include "daemon/core/coordinator/attempt.h"
#include "daemon/core/coordinator/barrier.h"
#include "daemon/core/coordinator/collective.h"
#include "daemon/core/coordinator/commit.h"
#include "daemon/core/coordinator/launch_end.h"
#include "daemon/core/coordinator/reject.h"
#include "daemon/core/coordinator/save.h"
#include "daemon/core/coordinator/save_agreement.h"
#include "daemon/core/coordinator/save_request.h"
#include "daemon/core/state/state.h"
#include "daemon/model/job_table.h"
#include "daemon/model/layout.h"
#include "daemon/model/ledger.h"
#include "daemon/model/message.h"

static void free_attempt(struct core *core, struct attempt *attempt)
{
    if (core->stopping)
        attempt_broadcast(core, attempt, PEER(RESIGNATION, resignation, EMPTY_MESSAGE));
    launch_end_record(core, attempt);
    save_requests_conclude(core, attempt);
    for (size_t i = 0; i < attempt->failure_count; i++)
        message_free(attempt->failures[i]);
    saves_forget_failures(attempt);
    for (size_t i = 0; i < attempt->member_count; i++) {
        free(attempt->members[i]->name);
        free(attempt->members[i]);
    }
    free(attempt->members);
    map_clear(&attempt->members_by_node);
    free(attempt->fresh_notice);
    free(attempt->flush_clocks);
    free(attempt->staged_loss);
    free(attempt->ranks);
    barrier_clear(&attempt->joined);
    ledger_clear(&attempt->ledger);
    audience_clear(core, &attempt->job, &attempt->audience);
    message_free(attempt->join);
    list_remove(&attempt->in_core);
    job_table_remove(&core->attempts_by_job, &attempt->job, &attempt->in_job);
    free(attempt);
}

void attempt_advance(struct core *core, struct attempt *attempt)
{
    if (core->stopping && attempt->ranks[0].presence == PB__PRESENCE__STATE__AWAY)
        saves_leave_to_successor(attempt);
    rejections_advance(core, attempt);
    commit_advance(core, attempt);
    collective_advance(core, attempt);
    save_agreement_advance(core, attempt);
    if (attempt->txn || !list_is_empty(&attempt->saves) || attempt->call)
        return;

    if (attempt->state == ATTEMPT_YIELDING) {
        attempt_move(core, attempt, ATTEMPT_FENCED);
        launch_end_record(core, attempt);
    }
    if (attempt->state == ATTEMPT_FAILED ||
        attempt->gone + attempt->away == attempt->join->world_size ||
        (core->stopping && attempt->ranks[0].presence > PB__PRESENCE__STATE__SILENT))
        free_attempt(core, attempt);
}

void attempt_supersede(struct core *core, struct attempt *attempt, enum attempt_state state)
{
    if (!attempt_is_superseded(attempt)) {
        struct error fenced;
        attempt_set_fenced_error(attempt, &fenced);
        attempt_refuse_saves(core, attempt, &fenced);
        attempt_log(core, LOG_NOTICE, attempt, "attempt %" PRIu64 " is superseded",
                    attempt->number);
    }
    attempt_move(core, attempt, state);
    if (state == ATTEMPT_FENCED)
        saves_fail_all(core, attempt, &attempt->refusal);
    else
        saves_fail_refused(core, attempt);
    collective_fail(core, attempt, &attempt->refusal);
}

static void after_txn(struct core *core, struct attempt *attempt, const struct error *error)
{
    bool active = attempt->state == ATTEMPT_RUNNING || attempt->state == ATTEMPT_YIELDING;
    if (error->code == ERROR_FENCED && active)
        attempt_supersede(core, attempt, ATTEMPT_FENCED);
    attempt_advance(core, attempt);
}

struct attempt *attempt_new(struct core *core, const struct job *job, struct ledger *ledger,
                            const Pb__Join *join)
{
    struct attempt *attempt = memory_new(struct attempt);
    attempt->job = *job;
    ledger_take(&attempt->ledger, ledger);
    attempt->after_txn = after_txn;
    attempt->begun_ms = core->now.steady_ms;
    attempt->number = attempt->ledger.record->attempt;
    attempt->last_id = attempt->ledger.record->last_id;
    attempt->join = message_copy(join);
    attempt->ranks = memory_zeroed(join->world_size, sizeof(struct rank));
    attempt->joined = barrier_make(join->world_size);
    list_init(&attempt->saves);
    list_init(&attempt->failed_saves);
    list_init(&attempt->rejections);
    list_init(&attempt->save_requests);
    list_append(&core->attempts, &attempt->in_core);
    job_table_add(&core->attempts_by_job, job, &attempt->in_job);
    return attempt;
}

void attempt_fail(struct core *core, struct attempt *attempt, const struct error *error)
{
    attempt_log(core, LOG_WARNING, attempt, "attempt %" PRIu64 " did not start: %s",
                attempt->number, error->text);
    Pb__Started started = MESSAGE(started, .failure = WIRE_ERROR(error));
    attempt_broadcast(core, attempt, PEER(STARTED, started, &started));
    attempt_move(core, attempt, ATTEMPT_FAILED);
    launch_end_note_no_start(core, attempt, error->text);
}
