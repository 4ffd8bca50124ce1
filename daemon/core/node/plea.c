#include "daemon/core/node/plea.h"

#include "common/scope.h"
#include "daemon/core/cluster/errand.h"
#include "daemon/core/node/inspect.h"

static void answered(struct core *core, void *owner, uint64_t node, const Pb__Report *report,
                     const struct error *error)
{
    (void)node;
    struct session *session = owner;
    if (!report || error->code)
        session_finish(core, session, error);
    else
        session_reply(core, session,
                      REPLY(REQUESTED_SAVE, requested_save,
                            &(Pb__RequestedSave)MESSAGE(requested_save, .commit = report->commit)));
    session_unref(core, session);
}

static void ledger_read(struct core *core, struct query *query)
{
    struct session *session = query->owner;
    SCOPED(ledger_clear) struct ledger ledger = {0};
    struct error error;
    if (!ledger_load(&ledger, query, &error) || !ledger_exists(&ledger, &session->job, &error)) {
        answered(core, session, 0, NULL, &error);
        return;
    }
    /* After a rebuild there is no coordinator, and any node will say that nothing runs. */
    uint64_t node = ledger.record->coordinator ? ledger.record->coordinator : core->settings.node;
    Pb__Peer *message = PEER(SAVE_REQUEST, save_request, session->request->save_request);
    message->attempt = ledger.record->attempt;
    errand_send(
        core, node, &session->job, message,
        &(struct errand_owner){.done = answered, .owner = session, .moved = &session->moved});
}

void plea_begin(struct core *core, struct session *session)
{
    if (inspect_select_job(core, session))
        emit_query(core, ledger_query(core->catalog, &session->job), ledger_read,
                   session_ref(session));
}
