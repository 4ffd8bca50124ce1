#include "daemon/core/worker/admission.h"

#include "common/error.h"
#include "daemon/core/archive/lease_tracker.h"
#include "daemon/core/archive/monitor.h"
#include "daemon/core/cluster/registration.h"
#include "daemon/core/cluster/trust.h"
#include "daemon/core/state/state.h"
#include "daemon/core/worker/session.h"

enum {
    /* Word of a rebuild on another node may be on its way. */
    REBUILD_GRACE_MS = 1000
};

static enum admission wait_until(const struct core *core, int64_t deadline_ms)
{
    return core->now.steady_ms < deadline_ms ? ADMISSION_LATER : ADMISSION_REFUSED;
}

static enum admission check_group(const struct core *core, const struct session *session,
                                  struct error *error)
{
    if (session->group)
        return ADMISSION_NOW;
    *error = session->search.error;
    if (error->code == ERROR_FENCED)
        return ADMISSION_REFUSED;
    return wait_until(core, session->search.since_ms + core->settings.failure_timeout_ms);
}

static enum admission check_trust(const struct core *core, const struct session *session,
                                  enum trust trust)
{
    if (trust == TRUST_GIVEN)
        return ADMISSION_NOW;
    /* A new catalog takes one failure time-out to open. */
    int64_t limit_ms = 2 * core->settings.failure_timeout_ms + IDLE_TICK_MS;
    if (trust != TRUST_REFUSED && session_is_serving(session, PB__REQUEST__BODY_JOIN))
        limit_ms = session->request->join->timeout_ms;
    else if (trust != TRUST_PENDING)
        limit_ms = REBUILD_GRACE_MS;
    else if (archive_needs_takeover(core))
        limit_ms += ARCHIVE_LEASE_TIMEOUTS * core->settings.failure_timeout_ms;
    return wait_until(core, session->asked_ms + limit_ms);
}

enum admission admission_check(const struct core *core, const struct session *session,
                               enum prerequisite prerequisite, struct error *error)
{
    /* A worker that resumes is detached at once, and the search does the waiting. */
    if (session_is_serving(session, PB__REQUEST__BODY_JOIN) && session->request->join->resume)
        return ADMISSION_NOW;
    switch (prerequisite) {
    case REQUIRES_MEMBERSHIP:
        return check_trust(core, session,
                           registration_check(core, error) ? TRUST_GIVEN : TRUST_PENDING);
    case REQUIRES_CATALOG:
        return check_trust(core, session, trust_check(core, error));
    case REQUIRES_GROUP:
        return check_group(core, session, error);
    default:
        return ADMISSION_NOW;
    }
}
