#include "daemon/core/admin/request_save.h"

#include "common/error.h"
#include "daemon/core/admin/selection.h"
#include "daemon/core/cluster/rpc.h"
#include "daemon/core/state/read_ledger.h"
#include "daemon/core/state/state.h"
#include "daemon/core/worker/session.h"
#include "daemon/model/ledger.h"
#include "daemon/model/message.h"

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

static void ledger_read(struct core *core, void *owner, struct ledger *ledger,
                        const struct error *error)
{
    struct session *session = owner;
    struct error failure = *error;
    if (failure.code || !ledger_exists(ledger, &session->job, &failure)) {
        answered(core, session, 0, NULL, &failure);
        return;
    }
    /* After a rebuild there is no coordinator, and any node will say that nothing runs. */
    uint64_t node = ledger->record->coordinator ? ledger->record->coordinator : core->settings.node;
    Pb__Peer *message = PEER(SAVE_REQUEST, save_request, session->request->save_request);
    message->attempt = ledger->record->attempt;
    rpc_send(core, node, &session->job, message,
             &(struct rpc_handler){
                 .done = answered, .owner = session, .progressed = &session->progressed});
}

void request_save_begin(struct core *core, struct session *session)
{
    if (selection_choose_job(core, session))
        read_ledger(core, core->catalog, &session->job, ledger_read, session_ref(session));
}
