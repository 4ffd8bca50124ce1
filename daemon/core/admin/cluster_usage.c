#include "daemon/core/admin/cluster_usage.h"

#include <stdlib.h>

#include "common/error.h"
#include "common/scope.h"
#include "daemon/base/memory.h"
#include "daemon/core/admin/selection.h"
#include "daemon/core/cluster/peers.h"
#include "daemon/core/cluster/rpc.h"
#include "daemon/core/state/fanout.h"
#include "daemon/core/state/state.h"
#include "daemon/core/worker/session.h"
#include "daemon/model/membership.h"
#include "daemon/model/message.h"

struct survey {
    struct session *session;
    struct fanout questions;
};

static void finish(struct core *core, void *owner, const struct error *error)
{
    struct survey *survey = owner;
    session_finish(core, survey->session, error);
    session_unref(core, survey->session);
    free(survey);
}

static void warn_of(struct core *core, struct session *session, uint64_t node, const char *why)
{
    scoped_memory char *text = memory_format("node %s is left out: %s", peer_name(core, node), why);
    session_warn(core, session, text);
}

static void answered(struct core *core, void *owner, uint64_t node, const Pb__RpcReply *reply,
                     const struct error *error)
{
    struct survey *survey = owner;
    if (error->code)
        warn_of(core, survey->session, node, error->text);
    for (size_t i = 0; reply && i < reply->n_usage; i++)
        session_send(core, survey->session, REPLY(USAGE_ROW, usage_row, reply->usage[i]));
    fanout_finish(core, &survey->questions, NULL);
}

void cluster_usage_begin(struct core *core, struct session *session)
{
    if (!selection_choose_job(core, session))
        return;
    struct survey *survey = memory_new(struct survey);
    survey->session = session_ref(session);
    fanout_begin(&survey->questions, finish, survey);
    Pb__UsageRequest request =
        MESSAGE(usage_request, .has_uid = !selection_is_of_everyone(core, session),
                .uid = session->job.uid);
    for (size_t i = 0; i < core->membership->count; i++) {
        uint64_t node = core->membership->ring[i]->record->node;
        if (peer_is_gone(core, node))
            continue;
        if (peer_is_down(core, node)) {
            warn_of(core, session, node, "it is down");
            continue;
        }
        fanout_add(&survey->questions);
        rpc_send(core, node, NULL, PEER(USAGE_REQUEST, usage_request, &request),
                 &(struct rpc_handler){.done = answered, .owner = survey});
    }
    fanout_finish(core, &survey->questions, NULL);
}
