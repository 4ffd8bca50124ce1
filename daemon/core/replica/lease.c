#include "daemon/core/replica/lease.h"

#include <stdlib.h>

#include "common/scope.h"
#include "daemon/base/bitset.h"
#include "daemon/base/list.h"
#include "daemon/base/memory.h"
#include "daemon/base/nodes.h"
#include "daemon/core/state/state.h"
#include "daemon/model/copies.h"
#include "daemon/model/job_table.h"
#include "daemon/model/layout.h"
#include "daemon/model/membership.h"
#include "daemon/model/message.h"
#include "daemon/model/task.h"

struct lease *lease_ref(struct lease *lease)
{
    lease->refs++;
    return lease;
}

struct lease *lease_new(struct core *core, const struct job *job, const Pb__CommitRecord *commit)
{
    struct lease *lease = memory_new(struct lease);
    lease->job = *job;
    lease->commit = message_copy(commit);
    lease->verified = bitset_make(part_of_shard(commit->checkpoint->world_size));
    lease->resident = bitset_make(lease->verified.capacity);
    list_append(&core->leases, &lease->in_core);
    job_table_add(&core->leases_by_job, job, &lease->in_job);
    return lease_ref(lease);
}

static void release_remote_leases(struct core *core, struct lease *lease)
{
    for (size_t i = 0; i < lease->remote_nodes.count; i++) {
        /* A lost link has ended the lease. A node that was forgotten may still have its link. */
        const struct peer *peer = membership_find(core->membership, lease->remote_nodes.items[i]);
        if (!peer || !peer->down)
            emit_to_peer(core, lease->remote_nodes.items[i], &lease->job, 0,
                         PEER(LEASE_RELEASE, lease_release, lease->remote_id));
    }
    nodes_clear(&lease->remote_nodes);
}

void lease_unref(struct core *core, struct lease *lease)
{
    if (--lease->refs > 0)
        return;
    list_remove(&lease->in_core);
    job_table_remove(&core->leases_by_job, &lease->job, &lease->in_job);
    release_remote_leases(core, lease);
    if (lease->remove_on_release)
        remove_unless_leased(core, &lease->job, checkpoint_ref_of(lease->commit->checkpoint));
    free(lease->damage_note);
    bitset_clear(&lease->verified);
    bitset_clear(&lease->resident);
    message_free(lease->commit);
    free(lease);
}

static bool is_of(const struct lease *lease, struct checkpoint_ref ref)
{
    return checkpoint_ref_equal(checkpoint_ref_of(lease->commit->checkpoint), ref);
}

bool lease_has_verified(const struct lease *lease, uint32_t part)
{
    return bitset_has(&lease->verified, part) || bitset_has(&lease->resident, part);
}

bool lease_is_only_resident(const struct lease *lease, uint32_t part)
{
    return bitset_has(&lease->resident, part) && !bitset_has(&lease->verified, part);
}

bool lease_exists(const struct core *core, const struct job *job, struct checkpoint_ref ref)
{
    const struct list *leases = job_table_find(&core->leases_by_job, job);
    list_each (struct lease, lease, leases, in_job)
        if (is_of(lease, ref))
            return true;
    return false;
}

bool lease_is_alone(const struct core *core, const struct lease *lease)
{
    const struct list *leases = job_table_find(&core->leases_by_job, &lease->job);
    list_each (struct lease, other, leases, in_job)
        if (other != lease && is_of(other, checkpoint_ref_of(lease->commit->checkpoint)))
            return false;
    return true;
}

static bool set_remove_on_release(struct core *core, const struct job *job,
                                  struct checkpoint_ref ref, bool remove_on_release)
{
    bool held = false;
    const struct list *leases = job_table_find(&core->leases_by_job, job);
    list_each (struct lease, lease, leases, in_job) {
        if (is_of(lease, ref)) {
            lease->remove_on_release = remove_on_release;
            held = true;
        }
    }
    return held;
}

bool lease_defers_removal(struct core *core, const struct job *job, struct checkpoint_ref ref)
{
    return set_remove_on_release(core, job, ref, true);
}

void lease_cancel_removal(struct core *core, const struct lease *of_checkpoint)
{
    set_remove_on_release(core, &of_checkpoint->job,
                          checkpoint_ref_of(of_checkpoint->commit->checkpoint), false);
}

void remove_unless_leased(struct core *core, const struct job *job, struct checkpoint_ref ref)
{
    if (!lease_defers_removal(core, job, ref))
        emit_task(core, TASK_REMOVE_CHECKPOINT, job, NULL, NULL)->ref = ref;
}

char *lease_part_path(const struct core *core, const struct lease *lease, uint32_t part)
{
    const char *state_dir = core->settings.state_dir;
    if (!commit_has_part(lease->commit, part))
        return memory_format("%s/" LAYOUT_EMPTY, state_dir);
    scoped_memory char *directory = layout_checkpoint_path(
        state_dir, &lease->job, checkpoint_ref_of(lease->commit->checkpoint));
    return memory_format("%s/%s", directory, layout_part(part).text);
}
