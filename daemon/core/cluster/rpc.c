#include "daemon/core/cluster/rpc.h"

#include <stdlib.h>

#include "common/error.h"
#include "daemon/base/list.h"
#include "daemon/base/map.h"
#include "daemon/base/memory.h"
#include "daemon/core/archive/monitor.h"
#include "daemon/core/cluster/peers.h"
#include "daemon/core/state/fanout.h"
#include "daemon/core/state/state.h"
#include "daemon/model/layout.h"
#include "daemon/model/membership.h"
#include "daemon/model/message.h"

enum {
    /* In failure time-outs. A node that answers pings but reports nothing has a stuck disk. */
    SILENCE_LIMIT = 12
};

struct rpc {
    struct list in_core;
    uint64_t id, node;
    int64_t sent_ms, heard_ms;
    struct rpc_handler handler;
};

void rpc_send(struct core *core, uint64_t node, const struct job *job, Pb__Peer *message,
              const struct rpc_handler *handler)
{
    message->has_rpc = true;
    message->rpc = core_new_id(core);
    emit_to_peer(core, node, job, message->attempt, message);
    if (!handler)
        return;
    struct rpc *rpc = memory_new(struct rpc);
    *rpc = (struct rpc){.id = message->rpc,
                        .node = node,
                        .sent_ms = core->now.steady_ms,
                        .heard_ms = core->now.steady_ms,
                        .handler = *handler};
    list_append(&core->rpcs, &rpc->in_core);
    map_put_number(&core->rpcs_by_id, rpc->id, rpc);
}

void rpc_finish_fanout(struct core *core, void *fanout, uint64_t node, const Pb__RpcReply *reply,
                       const struct error *error)
{
    (void)node;
    (void)reply;
    fanout_finish(core, fanout, error);
}

static void end(struct core *core, struct rpc *rpc, const Pb__RpcReply *reply,
                const struct error *error)
{
    list_remove(&rpc->in_core);
    map_remove_number(&core->rpcs_by_id, rpc->id);
    rpc->handler.done(core, rpc->handler.owner, rpc->node, reply, error);
    free(rpc);
}

void rpcs_receive_reply(struct core *core, uint64_t sender, const Pb__Peer *message)
{
    const Pb__RpcReply *reply = message->rpc_reply;
    struct peer *peer = membership_find(core->membership, sender);
    if (peer && reply->has_lacks_archive)
        peer->lacks_archive = reply->lacks_archive;
    struct rpc *rpc = map_get_number(&core->rpcs_by_id, message->rpc);
    if (!rpc || rpc->node != sender)
        return;
    rpc->heard_ms = core->now.steady_ms;
    if (rpc->handler.progressed)
        *rpc->handler.progressed = true;
    struct error error;
    message_to_error(reply->failure, &error);
    if (!reply->more)
        end(core, rpc, reply, &error);
    else if (rpc->handler.more)
        rpc->handler.more(rpc->handler.owner, sender, reply);
}

/* Their owners may send new rpcs at once, which must not be cut off with them. */
static void end_all(struct core *core, struct list *aborted, const char *why)
{
    list_each (struct rpc, rpc, aborted, in_core) {
        struct error error;
        error_set(&error, ERROR_UNAVAILABLE, "node %s %s", peer_name(core, rpc->node), why);
        end(core, rpc, NULL, &error);
    }
}

static void move_to(struct list *aborted, struct rpc *rpc)
{
    list_remove(&rpc->in_core);
    list_append(aborted, &rpc->in_core);
}

void rpcs_lose_node(struct core *core, uint64_t node)
{
    struct list aborted;
    list_init(&aborted);
    list_each (struct rpc, rpc, &core->rpcs, in_core)
        if (rpc->node == node)
            move_to(&aborted, rpc);
    end_all(core, &aborted, "is out of reach");
}

static bool is_late(struct core *core, const struct rpc *rpc)
{
    int64_t now_ms = core->now.steady_ms;
    return rpc->handler.is_late &&
           rpc->handler.is_late(core, rpc->handler.owner, rpc->node, now_ms - rpc->sent_ms,
                                now_ms - rpc->heard_ms);
}

void rpcs_tick(struct core *core)
{
    struct list aborted;
    list_init(&aborted);
    int64_t overdue_ms = core->now.steady_ms - SILENCE_LIMIT * core->settings.failure_timeout_ms;
    list_each (struct rpc, rpc, &core->rpcs, in_core)
        if (core->winding_down || rpc->heard_ms < overdue_ms || is_late(core, rpc))
            move_to(&aborted, rpc);
    end_all(core, &aborted, "did not finish in time");
}

void rpc_reply(struct core *core, struct rpc_caller caller, Pb__RpcReply *reply)
{
    Pb__Peer *message = PEER(RPC_REPLY, rpc_reply, reply);
    message->has_rpc = true;
    message->rpc = caller.rpc;
    emit_to_peer(core, caller.node, NULL, 0, message);
}

void rpc_finish_with(struct core *core, struct rpc_caller caller, Pb__RpcReply reply)
{
    struct error outage = {0};
    archive_check(core, &outage);
    reply.archive_problem = WIRE_ERROR(&outage);
    reply.has_lacks_archive = true;
    reply.lacks_archive = archive_is_missing(core);
    reply.disk_problem = WIRE_ERROR(&core->disk_problem);
    rpc_reply(core, caller, &reply);
}

void rpc_finish(struct core *core, struct rpc_caller caller, const struct error *error)
{
    rpc_finish_with(core, caller, (Pb__RpcReply)MESSAGE(rpc_reply, .failure = WIRE_ERROR(error)));
}
