#include "daemon/core/coordinator/ending.h"

#include "daemon/core/cluster/amend.h"
#include "daemon/core/coordinator/roll.h"
#include "daemon/core/history.h"
#include "daemon/core/node/shelf.h"
#include "proto/scope.h"
#include "proto/text.h"

void ending_note(struct attempt *attempt, const char *cause)
{
    if (*attempt->ending)
        return;
    text_copy(attempt->ending, sizeof attempt->ending, cause);
    text_clean(attempt->ending);
}

/* The higher, the likelier that the others went because of this rank. */
static unsigned blame(const struct rank *rank)
{
    static const unsigned blames[PB__PRESENCE__STATE__DIED + 1] = {
        [PB__PRESENCE__STATE__DIED] = 1,
        [PB__PRESENCE__STATE__SILENT] = 3,
        [PB__PRESENCE__STATE__AWAY] = 4,
    };
    return rank_is_stalled(rank) ? 2 : blames[rank->presence];
}

void ending_note_trouble(struct attempt *attempt)
{
    static const char *const fates[] = {NULL, "died", "had stalled", "fell silent",
                                        "was out of reach"};
    if (*attempt->ending)
        return;
    uint32_t culprit = 0;
    for (uint32_t i = 1; i < attempt->terms->world_size; i++)
        if (blame(&attempt->ranks[i]) > blame(&attempt->ranks[culprit]))
            culprit = i;
    const char *fate = fates[blame(&attempt->ranks[culprit])];
    if (!fate)
        return;
    scoped_memory char *cause =
        memory_format("%s %s%s%s", rank_describe(attempt, culprit).text, fate,
                      attempt->last_failure.code ? "; before that, " : "",
                      attempt->last_failure.code ? attempt->last_failure.text : "");
    ending_note(attempt, cause);
}

struct obituary {
    struct job job;
    uint64_t launch;
    Pb__Ending *ending;
};

static bool describe(struct core *core, void *owner, struct change *change)
{
    (void)core;
    const struct obituary *obituary = owner;
    /* No node needs a new mark for this. */
    change->record.sequence = change->ledger->record->sequence;
    return history_end_launch(change, obituary->launch, obituary->ending);
}

static void recorded(struct core *core, void *owner, const struct ledger *ledger,
                     const struct error *error)
{
    (void)error;
    struct obituary *obituary = owner;
    if (ledger)
        shelf_patrol_soon(core, &obituary->job);
    message_free(obituary->ending);
    free(obituary);
}

void ending_record(struct core *core, struct attempt *attempt)
{
    static const struct amendment amendment = {describe, recorded};
    const Pb__JobRecord *record = attempt->ledger.record;
    if (attempt->has_ended || (!attempt->gone && !*attempt->ending))
        return;
    attempt->has_ended = true;
    ending_note(attempt, attempt->last_failure.code ? attempt->last_failure.text
                                                    : "its workers left before it had finished");
    bool finished = record_was_finished_by(record, record->launch);
    Pb__Ending ending = MESSAGE(ending, .at_ms = core->now.unix_ms, .attempt = attempt->number,
                                .cause = finished ? NULL : attempt->ending);
    struct obituary obituary = {attempt->job, record->launch, message_copy(&ending)};
    amend(core, &attempt->job, &amendment, memory_copy(&obituary, sizeof obituary));
}
