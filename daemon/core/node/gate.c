#include "daemon/core/node/gate.h"

#include "daemon/core/cluster/enrolment.h"

enum {
    /* News of a rebuild on another node may be on its way. */
    DOUBT_PATIENCE_MS = 1000
};

static enum passage wait_until(const struct core *core, int64_t deadline_ms)
{
    return core->now.steady_ms < deadline_ms ? PASSAGE_LATER : PASSAGE_REFUSED;
}

static enum passage check_crew(const struct core *core, const struct session *session,
                               struct error *error)
{
    if (session->crew)
        return PASSAGE_NOW;
    *error = session->search.lapse;
    if (error->code == ERROR_FENCED)
        return PASSAGE_REFUSED;
    return wait_until(core, session->search.since_ms + core->settings.failure_timeout_ms);
}

static enum passage check_trust(const struct core *core, const struct session *session,
                                enum trust trust)
{
    if (trust == TRUST_GIVEN)
        return PASSAGE_NOW;
    /* A new catalog takes one failure time-out to open. */
    int64_t patience_ms = 2 * core->settings.failure_timeout_ms + IDLE_TICK_MS;
    if (trust == TRUST_REFUSED)
        patience_ms = DOUBT_PATIENCE_MS;
    else if (session_is_serving(session, PB__REQUEST__BODY_JOIN))
        patience_ms = session->request->join->timeout_ms;
    return wait_until(core, session->asked_ms + patience_ms);
}

enum passage gate_check(const struct core *core, const struct session *session, enum gate gate,
                        struct error *error)
{
    /* A worker that resumes is set adrift at once, and the search does the waiting. */
    if (session_is_serving(session, PB__REQUEST__BODY_JOIN) && session->request->join->resume)
        return PASSAGE_NOW;
    switch (gate) {
    case GATE_ROSTER:
        return check_trust(core, session, enrolment_check(core, error));
    case GATE_CATALOG:
        return check_trust(core, session, enrolment_trust(core, error));
    case GATE_CREW:
        return check_crew(core, session, error);
    default:
        return PASSAGE_NOW;
    }
}
