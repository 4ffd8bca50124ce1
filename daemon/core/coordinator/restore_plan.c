#include "daemon/core/coordinator/restore_plan.h"

#include <stdlib.h>

#include "common/scope.h"
#include "daemon/base/bitset.h"
#include "daemon/base/memory.h"
#include "daemon/core/cluster/peers.h"
#include "daemon/core/coordinator/attempt.h"
#include "daemon/core/state/state.h"
#include "daemon/model/copies.h"
#include "daemon/model/layout.h"
#include "daemon/model/message.h"

static void add_wanted(const struct numbers *wanted, struct numbers *parts, struct bitset *covered)
{
    SCOPED(bitset_clear) struct bitset seen = bitset_make(covered->capacity);
    for (size_t i = 0; i < wanted->count; i++) {
        uint32_t part = wanted->items[i];
        if (part < seen.capacity && bitset_add(&seen, part)) {
            numbers_add(parts, part);
            bitset_add(covered, part);
        }
    }
}

/* A world often shrinks because a node is down. Its shard is then out of reach, and not lost. */
static bool is_out_of_reach(const struct core *core, struct copies of_part)
{
    bool is_down = false;
    for (size_t i = 0; i < of_part.count; i++) {
        if (!peer_is_down(core, of_part.items[i].node))
            return false;
        is_down |= !peer_is_gone(core, of_part.items[i].node);
    }
    return is_down;
}

/* Each goes to a member that holds it, and failing that to one that then fetches it. */
static void add_unwanted(const struct core *core, const struct attempt *attempt,
                         const Pb__CommitRecord *commit, struct bitset *covered,
                         struct numbers *plan)
{
    SCOPED(copies_clear) struct copies copies = copies_of(commit);
    SCOPED(numbers_clear) struct numbers parts = commit_parts(commit);
    for (size_t i = 0; i < parts.count; i++) {
        uint32_t part = parts.items[i];
        if (bitset_has(covered, part))
            continue;
        struct copies of_part = copies_of_part(&copies, part);
        size_t member = attempt->member_count;
        for (size_t j = 0; j < of_part.count && member == attempt->member_count; j++)
            member = attempt_member_index(attempt, of_part.items[j].node);
        if (member < attempt->member_count)
            numbers_add(&plan[member], part);
        else if (commit->condition != PB__CONDITION__GOOD || !is_out_of_reach(core, of_part))
            numbers_add(&plan[attempt->ranks[part % attempt->join->world_size].member], part);
    }
}

struct numbers *restore_plan_make(const struct core *core, const struct attempt *attempt,
                                  const Pb__CommitRecord *commit, const struct numbers *wanted,
                                  size_t wanted_count, bool all)
{
    struct numbers *plan = memory_zeroed(attempt->member_count, sizeof *plan);
    SCOPED(bitset_clear)
    struct bitset covered = bitset_make(part_of_shard(commit->checkpoint->world_size));
    for (size_t member = 0; member < wanted_count; member++)
        add_wanted(&wanted[member], &plan[member], &covered);
    if (all)
        add_unwanted(core, attempt, commit, &covered, plan);
    return plan;
}

void restore_plan_free(struct numbers *plan, size_t member_count)
{
    for (size_t i = 0; plan && i < member_count; i++)
        numbers_clear(&plan[i]);
    free(plan);
}
