/*
 * The count is in memory alone. If it is lost, the next launch gets the final state, trains
 * nothing, and ends the run in its turn.
 */
#include "daemon/core/coordinator/clean_exit.h"

#include <stdlib.h>
#include <syslog.h>

#include "common/error.h"
#include "daemon/base/bitset.h"
#include "daemon/base/list.h"
#include "daemon/base/memory.h"
#include "daemon/base/nodes.h"
#include "daemon/core/cluster/announce.h"
#include "daemon/core/cluster/job_txn.h"
#include "daemon/core/cluster/rpc.h"
#include "daemon/core/state/state.h"
#include "daemon/model/change.h"
#include "daemon/model/layout.h"
#include "daemon/model/ledger.h"
#include "daemon/model/message.h"
#include "daemon/model/run.h"

enum {
    /* After the first rank's exit. The chief may have long work left, such as an upload. */
    WAIT_LIMIT_MS = 7 * 24 * 60 * 60 * 1000
};

struct exits {
    struct list in_core;
    struct job job;
    uint64_t launch;
    struct bitset ranks;
    int64_t since_ms;
    struct rpc_caller last; /* is answered once the end is recorded, so that a relaunch finds it */
    struct nodes holders;
    bool has_ended;
};

static void free_exits(struct exits *exits)
{
    list_remove(&exits->in_core);
    bitset_clear(&exits->ranks);
    nodes_clear(&exits->holders);
    free(exits);
}

/* A job has one count, so a later launch's replaces it. */
static struct exits *open_exits(struct core *core, const struct job *job, const Pb__Exit *exit)
{
    list_each (struct exits, exits, &core->exits, in_core) {
        if (!job_equal(&exits->job, job) || bitset_is_full(&exits->ranks))
            continue;
        if (exits->launch == exit->launch && exits->ranks.capacity == exit->world_size)
            return exits;
        free_exits(exits);
    }
    struct exits *exits = memory_new(struct exits);
    *exits = (struct exits){.job = *job,
                            .launch = exit->launch,
                            .ranks = bitset_make(exit->world_size),
                            .since_ms = core->now.steady_ms};
    list_append(&core->exits, &exits->in_core);
    return exits;
}

static bool describe(struct core *core, void *owner, struct change *change)
{
    struct exits *exits = owner;
    ledger_add_holders(change->ledger, &exits->holders);
    exits->has_ended = run_record_exit(change, exits->launch, core->now.unix_ms);
    return exits->has_ended;
}

static void recorded(struct core *core, void *owner, const struct ledger *ledger,
                     const struct error *error)
{
    struct exits *exits = owner;
    if (ledger && exits->has_ended) {
        emit_log(core, LOG_INFO, &exits->job, "its program has exited cleanly");
        announce_reconcile(core, &exits->job, &exits->holders);
    }
    rpc_finish(core, exits->last, error);
    free_exits(exits);
}

void clean_exits_add(struct core *core, const struct job *job, struct rpc_caller caller,
                     const Pb__Exit *exit)
{
    static const struct job_txn job_txn = {describe, recorded};
    struct exits *exits = open_exits(core, job, exit);
    bitset_add(&exits->ranks, exit->rank);
    if (!bitset_is_full(&exits->ranks)) {
        rpc_finish(core, caller, NULL);
        return;
    }
    exits->last = caller;
    job_txn_run(core, job, &job_txn, exits);
}

void clean_exits_tick(struct core *core)
{
    struct exits *oldest = list_first(&core->exits, struct exits, in_core);
    if (oldest && !bitset_is_full(&oldest->ranks) &&
        core->now.steady_ms - oldest->since_ms >= WAIT_LIMIT_MS)
        free_exits(oldest);
}

void clean_exits_free(struct core *core)
{
    list_each (struct exits, exits, &core->exits, in_core)
        free_exits(exits);
}
