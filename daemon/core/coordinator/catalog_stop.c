#include "daemon/core/coordinator/catalog_stop.h"

#include "daemon/base/list.h"
#include "daemon/core/coordinator/attempt.h"
#include "daemon/core/coordinator/save.h"

void catalog_stop_begin(struct core *core, struct rpc_caller caller)
{
    list_each (struct attempt, attempt, &core->attempts, in_core)
        list_each (struct save, save, &attempt->saves, link)
            save->is_awaited |= save->all_staged && save->state != SAVE_COLLECTING;
    core->catalog_stop.caller = caller.node;
    core->catalog_stop.rpc = caller.rpc;
    catalog_stop_tick(core);
}

/* If this node is stopping too, that includes what its ranks have staged since. */
static bool has_awaited_saves(const struct core *core)
{
    list_each (struct attempt, attempt, &core->attempts, in_core)
        list_each (struct save, save, &attempt->saves, link)
            if (save->all_staged && save->is_awaited)
                return true;
    return false;
}

void catalog_stop_tick(struct core *core)
{
    struct rpc_caller caller = {core->catalog_stop.caller, core->catalog_stop.rpc};
    if (!caller.node)
        return;
    bool is_busy = has_awaited_saves(core);
    rpc_reply(core, caller, &(Pb__RpcReply)MESSAGE(rpc_reply, .more = is_busy));
    if (!is_busy)
        core->catalog_stop.caller = 0;
}
