#include "daemon/core/worker/exit_report.h"

#include "common/error.h"
#include "daemon/core/cluster/rpc.h"
#include "daemon/core/state/state.h"
#include "daemon/core/worker/session.h"
#include "daemon/model/layout.h"
#include "daemon/model/ledger.h"
#include "daemon/model/message.h"
#include "daemon/model/query.h"

static void answered(struct core *core, void *session, uint64_t node, const Pb__RpcReply *reply,
                     const struct error *error)
{
    (void)node;
    (void)reply;
    session_finish(core, session, error);
    session_unref(core, session);
}

static void record_read(struct core *core, struct query *query)
{
    struct session *session = query->owner;
    Pb__Exit *exit = session->request->exit;
    struct error error = query->error;
    Pb__JobRecord *record =
        !error.code && query->row_count ? ledger_read_record(&query->rows[0], &error) : NULL;
    if (record && record->finished_launch == exit->launch)
        rpc_send(core, record->coordinator ? record->coordinator : core->settings.node,
                 &session->job, PEER(EXIT, exit, exit),
                 &(struct rpc_handler){.done = answered, .owner = session});
    else
        answered(core, session, 0, NULL, &error);
    message_free(record);
}

void exit_report_begin(struct core *core, struct session *session)
{
    job_init(&session->job, session->uid, session->request->exit->job);
    struct query *query = ledger_watch_record(core->catalog, &session->job);
    query->revision = REVISION_UNSEEN;
    emit_query(core, query, record_read, session_ref(session));
}
