#include "daemon/core/admin/request_save.h"

#include "common/scope.h"
#include "daemon/core/admin/selection.h"
#include "daemon/core/cluster/rpc.h"
#include "daemon/model/ledger.h"
#include "daemon/model/message.h"
#include "daemon/model/query.h"

static void answered(struct core *core, void *owner, uint64_t node, const Pb__RpcReply *reply,
                     const struct error *error)
{
    (void)node;
    struct session *session = owner;
    if (!reply || error->code)
        session_finish(core, session, error);
    else
        session_reply(core, session,
                      REPLY(REQUESTED_SAVE, requested_save,
                            &(Pb__RequestedSave)MESSAGE(requested_save, .commit = reply->commit)));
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
    rpc_send(core, node, &session->job, message,
             &(struct rpc_handler){
                 .done = answered, .owner = session, .progressed = &session->progressed});
}

void request_save_begin(struct core *core, struct session *session)
{
    if (selection_choose_job(core, session))
        emit_query(core, ledger_query(core->catalog, &session->job), ledger_read,
                   session_ref(session));
}
