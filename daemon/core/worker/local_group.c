#include "daemon/core/worker/local_group.h"

#include <stdlib.h>

#include "common/error.h"
#include "daemon/base/list.h"
#include "daemon/base/memory.h"
#include "daemon/core/cluster/peers.h"
#include "daemon/core/replica/lease.h"
#include "daemon/core/state/state.h"
#include "daemon/model/job_table.h"
#include "daemon/model/layout.h"
#include "daemon/model/message.h"

struct local_group *local_group_open(struct core *core, const struct job *job, uint64_t attempt,
                                     uint64_t coordinator)
{
    const struct list *groups = job_table_find(&core->groups_by_job, job);
    list_each (struct local_group, group, groups, in_job)
        if (!group->lost && group->attempt == attempt && group->coordinator == coordinator)
            return local_group_ref(group);

    struct local_group *group = memory_new(struct local_group);
    group->job = *job;
    group->attempt = attempt;
    group->coordinator = coordinator;
    list_init(&group->sessions);
    list_init(&group->saves);
    list_append(&core->groups, &group->in_core);
    job_table_add(&core->groups_by_job, job, &group->in_job);
    return local_group_ref(group);
}

struct local_group *local_group_ref(struct local_group *group)
{
    group->refs++;
    return group;
}

void local_group_unref(struct core *core, struct local_group *group)
{
    if (--group->refs > 0)
        return;
    local_group_set_candidate(core, group, NULL);
    message_free(group->save_refusals);
    list_remove(&group->in_core);
    job_table_remove(&core->groups_by_job, &group->job, &group->in_job);
    free(group);
}

void local_group_send(struct core *core, struct local_group *group, Pb__Peer *message)
{
    if (!group->lost)
        emit_to_peer(core, group->coordinator, &group->job, group->attempt, message);
}

void local_group_set_candidate(struct core *core, struct local_group *group, struct lease *lease)
{
    if (group->candidate)
        lease_unref(core, group->candidate);
    group->candidate = lease;
}

void local_group_set_save_refusals(struct local_group *group, const Pb__SaveRefusals *save_refusals)
{
    message_free(group->save_refusals);
    group->save_refusals = message_copy(save_refusals);
}

const Pb__Error *local_group_refusal(const struct local_group *group, const Pb__SaveKey *key)
{
    return group->save_refusals ? save_refusal_for(group->save_refusals, key) : NULL;
}

void local_group_describe_loss(const struct core *core, uint64_t coordinator, struct error *error)
{
    error_set(error, ERROR_PEER_LOST, "node %s, where the chief runs, is out of reach",
              peer_name(core, coordinator));
}

void local_group_tick(struct core *core, struct local_group *group)
{
    if (group->progressed)
        local_group_send(core, group, PEER(WORKING, working, EMPTY_MESSAGE));
    group->progressed = false;
}
