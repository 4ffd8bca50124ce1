/* A request to any node, this one too, which ends with its last reply or with a failure. */
#pragma once

#include "common/error.h"
#include "daemon/core/state/state.h"
#include "daemon/model/layout.h"
#include "daemon/model/message.h"

struct rpc_handler {
    /* Never called before rpc_send() returns. `reply` is NULL if the rpc was cut off. */
    void (*done)(struct core *core, void *owner, uint64_t node, const Pb__RpcReply *reply,
                 const struct error *error);
    /* For each reply but the last; may be NULL. */
    void (*more)(void *owner, uint64_t node, const Pb__RpcReply *reply);
    void *owner;
    /* Is asked at each tick whether to give up on the node; may be NULL. */
    bool (*is_late)(struct core *core, void *owner, uint64_t node, int64_t waited_ms,
                    int64_t silent_ms);
    bool *progressed; /* is set by each reply; may be NULL */
};

/* `job` and `handler` may be NULL. */
void rpc_send(struct core *core, uint64_t node, const struct job *job, Pb__Peer *message,
              const struct rpc_handler *handler);
/* A handler's `done`, where the owner is a fan-out. */
void rpc_finish_fanout(struct core *core, void *fanout, uint64_t node, const Pb__RpcReply *reply,
                       const struct error *error);
void rpcs_receive_reply(struct core *core, uint64_t sender, const Pb__Peer *message);
void rpcs_lose_node(struct core *core, uint64_t node);
void rpcs_tick(struct core *core);

/* The other side: where to send replies. */
struct rpc_caller {
    uint64_t node, rpc;
};

void rpc_reply(struct core *core, struct rpc_caller caller, Pb__RpcReply *reply);
/* The last reply, to which it adds what is wrong with this node. */
void rpc_finish_with(struct core *core, struct rpc_caller caller, Pb__RpcReply reply);
/* The same, with only a failure. `error` may be NULL. */
void rpc_finish(struct core *core, struct rpc_caller caller, const struct error *error);
