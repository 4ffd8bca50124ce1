/* The chief makes the wish its own. Any save that begins after the petition answers it. */
#include "daemon/core/coordinator/petition.h"

#include <inttypes.h>
#include <string.h>

#include "proto/protocol.h"

struct petition {
    struct list link;
    struct asker asker;
    Pb__Petition *given;
    char *series;
    uint64_t saves_before;
    int64_t since_ms;
    Pb__Commit *commit;
};

void petitions_add(struct core *core, struct attempt *attempt, struct asker asker,
                   const Pb__Petition *given)
{
    if (!attempt || attempt->state != ATTEMPT_RUNNING || attempt->gone ||
        attempt->ranks[0].presence == PB__PRESENCE__STATE__AWAY) {
        struct error error;
        error_set(&error, ERROR_UNAVAILABLE,
                  "this job is not running with all its ranks; see `epochctl jobs`");
        errand_finish(core, asker, &error);
        return;
    }
    struct petition *petition = memory_new(struct petition);
    *petition = (struct petition){.asker = asker,
                                  .given = message_copy(given),
                                  .saves_before = attempt->saves_begun,
                                  .since_ms = core->now.steady_ms};
    petition->series =
        given->selection->series ? petition->given->selection->series : BACKUP_SERIES;
    list_append(&attempt->petitions, &petition->link);

    attempt_log(core, LOG_NOTICE, attempt, "an operator asks for a save%s",
                given->stop ? " and a stop" : "");
    Pb__Wish wish = MESSAGE(wish, .series = petition->series,
                            .kind = given->stop ? PB__WISH__KIND__STOP : PB__WISH__KIND__SAVE);
    attempt_send(core, attempt, attempt->members[0].node, NOTICE(WISH, wish, &wish));
}

static void answer(struct core *core, struct petition *petition, Pb__Error *failure)
{
    errand_report(core, petition->asker,
                  &(Pb__Report)MESSAGE(report, .commit = petition->commit, .failure = failure));
    list_remove(&petition->link);
    message_free(petition->given);
    message_free(petition->commit);
    free(petition);
}

void petitions_settle(struct core *core, struct attempt *attempt, const char *series,
                      uint64_t serial, const Pb__Settle *settle)
{
    list_each (struct petition, petition, &attempt->petitions, link) {
        if (serial <= petition->saves_before || strcmp(series, petition->series) != 0)
            continue;
        if (settle->commit) {
            message_free(petition->commit);
            petition->commit = message_copy(settle->commit);
        }
        if (settle->failure || (settle->commit && !petition->given->stop))
            answer(core, petition, settle->failure);
    }
}

void petitions_tick(struct core *core, struct attempt *attempt)
{
    list_each (struct petition, petition, &attempt->petitions, link) {
        if (core->now.steady_ms - petition->since_ms < petition->given->wait_ms) {
            errand_report(core, petition->asker, &(Pb__Report)MESSAGE(report, .more = true));
            continue;
        }
        struct error error;
        double seconds = (double)petition->given->wait_ms / 1000;
        if (petition->commit)
            error_set(&error, ERROR_TIMEOUT,
                      "the job has saved checkpoint %" PRIu64 ", but is still running after %g s; "
                      "it stops only if it looks at should_stop",
                      petition->commit->id, seconds);
        else
            error_set(&error, ERROR_TIMEOUT,
                      "the job has not saved within %g s; the request stands, and is met when it "
                      "next calls should_save for the series \"%s\"",
                      seconds, petition->series);
        answer(core, petition, WIRE_ERROR(&error));
    }
}

void petitions_conclude(struct core *core, struct attempt *attempt)
{
    struct error unmet;
    if (attempt->away)
        error_set(&unmet, ERROR_UNAVAILABLE, "the job's ranks went out of reach; ask again");
    else
        error_set(&unmet, ERROR_PEER_LOST, "the job has ended without saving");
    list_each (struct petition, petition, &attempt->petitions, link) {
        bool met = !attempt->away && (petition->commit || attempt->ledger.record->finished);
        answer(core, petition, met ? NULL : WIRE_ERROR(&unmet));
    }
}
