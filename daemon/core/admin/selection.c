#include "daemon/core/admin/selection.h"

#include "common/error.h"
#include "daemon/core/state/state.h"
#include "daemon/core/worker/session.h"
#include "daemon/model/layout.h"
#include "daemon/model/message.h"

const Pb__Selection *selection_of(const Pb__Request *request)
{
    if (request->body_case == PB__REQUEST__BODY_READ)
        return request->read->selection;
    if (request->body_case == PB__REQUEST__BODY_SAVE_REQUEST)
        return request->save_request->selection;
    if (request->body_case == PB__REQUEST__BODY_REPORT_STALL)
        return request->report_stall->selection;
    /* The members of a oneof share their storage. */
    return request->list_jobs;
}

bool selection_require_administrator(struct core *core, struct session *session)
{
    if (session_is_administrator(core, session))
        return true;
    struct error error;
    error_set(&error, ERROR_DENIED,
              "only root, or a holder of the cluster key, may see other users' jobs or change the "
              "cluster");
    session_finish(core, session, &error);
    return false;
}

bool selection_choose_job(struct core *core, struct session *session)
{
    const Pb__Selection *selection = selection_of(session->request);
    uint32_t uid = selection->has_uid ? selection->uid : session->uid;
    job_init(&session->job, uid, selection->job ? selection->job : "");
    return uid == session->uid || selection_require_administrator(core, session);
}

bool selection_is_of_everyone(const struct core *core, const struct session *session)
{
    return !selection_of(session->request)->has_uid && session_is_administrator(core, session);
}
