#include "daemon/core/coordinator/launch_end.h"

#include <stdlib.h>
#include <string.h>

#include "common/error.h"
#include "common/scope.h"
#include "common/text.h"
#include "daemon/base/memory.h"
#include "daemon/core/cluster/job_txn.h"
#include "daemon/core/coordinator/attempt.h"
#include "daemon/core/coordinator/barrier.h"
#include "daemon/core/replica/local_job.h"
#include "daemon/core/state/state.h"
#include "daemon/model/change.h"
#include "daemon/model/history.h"
#include "daemon/model/layout.h"
#include "daemon/model/ledger.h"
#include "daemon/model/message.h"

void launch_end_note(struct attempt *attempt, const char *cause)
{
    if (*attempt->ending)
        return;
    text_copy(attempt->ending, sizeof attempt->ending, cause);
    text_clean(attempt->ending);
}

/* The later, the likelier that the others went because of such a rank. */
enum fault {
    FAULT_NONE,
    FAULT_DIED,
    FAULT_STALLED,
    FAULT_SILENT,
    FAULT_AWAY,
};

static const char *const fault_names[] = {
    [FAULT_DIED] = "died",
    [FAULT_STALLED] = "had stalled",
    [FAULT_SILENT] = "fell silent",
    [FAULT_AWAY] = "was out of reach",
};

static enum fault fault_of(const struct rank *rank, bool stalls_count)
{
    switch (rank->presence) {
    case PB__PRESENCE__STATE__DIED:
        return FAULT_DIED;
    case PB__PRESENCE__STATE__SILENT:
        return FAULT_SILENT;
    case PB__PRESENCE__STATE__AWAY:
        return FAULT_AWAY;
    default:
        return stalls_count && rank_is_stalled(rank) ? FAULT_STALLED : FAULT_NONE;
    }
}

/* In a long epoch all ranks stall, and then that explains nothing. */
static bool has_any_made_progress(const struct attempt *attempt)
{
    for (uint32_t i = 0; i < attempt->join->world_size; i++)
        if (!attempt->ranks[i].stalled)
            return true;
    return false;
}

void launch_end_note_faults(struct attempt *attempt)
{
    if (*attempt->ending)
        return;
    bool stalls_count = has_any_made_progress(attempt);
    enum fault worst = FAULT_NONE;
    uint32_t culprit = 0;
    for (uint32_t i = 0; i < attempt->join->world_size; i++) {
        enum fault fault = fault_of(&attempt->ranks[i], stalls_count);
        culprit = fault > worst ? i : culprit;
        worst = fault > worst ? fault : worst;
    }
    if (worst == FAULT_NONE)
        return;
    scoped_memory char *cause =
        memory_format("%s %s%s%s", rank_describe(attempt, culprit).text, fault_names[worst],
                      attempt->last_failure.code ? "; before that, " : "",
                      attempt->last_failure.code ? attempt->last_failure.text : "");
    launch_end_note(attempt, cause);
}

struct launch_end {
    struct job job;
    uint64_t launch;
    Pb__Ending *ending;
};

static bool describe(struct core *core, void *owner, struct change *change)
{
    (void)core;
    const struct launch_end *launch_end = owner;
    /* No node needs a new index for this. */
    change->record.sequence = change->ledger->record->sequence;
    return history_end_launch(change, launch_end->launch, launch_end->ending);
}

static void recorded(struct core *core, void *owner, const struct ledger *ledger,
                     const struct error *error)
{
    (void)error;
    struct launch_end *launch_end = owner;
    if (ledger)
        local_job_reconcile_soon(core, &launch_end->job);
    message_free(launch_end->ending);
    free(launch_end);
}

void launch_end_record(struct core *core, struct attempt *attempt)
{
    static const struct job_txn job_txn = {describe, recorded};
    const Pb__JobRecord *record = attempt->ledger.record;
    if (attempt->has_ended || (!attempt->gone && !*attempt->ending))
        return;
    attempt->has_ended = true;
    launch_end_note(attempt, attempt->last_failure.code
                                 ? attempt->last_failure.text
                                 : "its workers closed it, and kept the backup");
    if (attempt->staged_loss && !strstr(attempt->ending, attempt->staged_loss)) {
        text_append(attempt->ending, sizeof attempt->ending, "; %s", attempt->staged_loss);
        text_clean(attempt->ending);
    }
    bool finished = record_was_finished_by(record, record->launch);
    Pb__Ending ending = MESSAGE(ending, .at_ms = core->now.unix_ms, .attempt = attempt->number,
                                .cause = finished ? NULL : attempt->ending,
                                .staged_loss = finished ? NULL : attempt->staged_loss);
    struct launch_end launch_end = {attempt->job, record->launch, message_copy(&ending)};
    job_txn_run(core, &attempt->job, &job_txn, memory_copy(&launch_end, sizeof launch_end));
}
