#include "tests/sim/holdings.h"

#include <inttypes.h>

#include "common/scope.h"
#include "daemon/model/copies.h"
#include "tests/sim/tally.h"
#include "tests/sim/trace.h"

typedef bool copy_filter(const struct saved *saved, const struct disk *disk, uint32_t part);

static bool is_of(const struct saved *saved, uint32_t part)
{
    bool takes_part = !saved->launch->steps[saved->step].alone || part <= part_of_shard(0);
    return takes_part && launch_has_part(saved->launch, part);
}

static struct checkpoint_ref ref_on(const struct saved *saved, const struct disk *disk)
{
    return checkpoint_ref_of_copy(saved->record, disk == disk_archive());
}

bool holdings_is_current(const struct saved *saved, const struct disk *disk,
                         const struct directory *directory)
{
    return checkpoint_ref_equal(directory->ref, ref_on(saved, disk));
}

static const struct part *find_part(const struct saved *saved, const struct disk *disk,
                                    uint32_t number)
{
    return disk_find_part(disk, saved->launch->job_model->index, ref_on(saved, disk), number);
}

/* For each part, how many of its holders pass the filter. The caller frees the array. */
static uint32_t *count_holders(const struct saved *saved, const Pb__CommitRecord *commit,
                               copy_filter *counts)
{
    uint32_t *holders = memory_zeroed(part_of_shard(saved->launch->world_size), sizeof *holders);
    for (size_t i = 0; i < commit->n_holdings; i++) {
        const Pb__Holding *holding = commit->holdings[i];
        for (size_t j = 0; j < holding->n_parts; j++)
            holders[holding->parts[j]] +=
                counts(saved, disk_of_node(holding->node), holding->parts[j]);
    }
    return holders;
}

const struct part *holdings_check_part(const struct saved *saved, const struct disk *disk,
                                       uint32_t number)
{
    const struct part *part = find_part(saved, disk, number);
    require(part, "whole or absent: %s should have %s of checkpoint %" PRIu64 ", and does not",
            disk->name, layout_part(number).text, saved->ref.id);
    const struct content *content = &part->content;
    require(content->launch == saved->launch && content->step == saved->step &&
                content->part == number,
            "whole or absent: %s of checkpoint %" PRIu64 " on %s has other bytes than were saved",
            layout_part(number).text, saved->ref.id, disk->name);
    return part;
}

static bool check_copy(const struct saved *saved, const struct disk *disk, uint32_t part)
{
    return holdings_check_part(saved, disk, part) != NULL;
}

static bool check_synced(const struct saved *saved, const struct disk *disk, uint32_t part)
{
    require(holdings_check_part(saved, disk, part)->synced,
            "whole or absent: %s of checkpoint %" PRIu64 " is not synced on %s",
            layout_part(part).text, saved->ref.id, disk->name);
    return true;
}

void holdings_check_commit(const struct saved *saved)
{
    scoped_memory uint32_t *holders = count_holders(saved, saved->record, check_synced);
    for (uint32_t part = 0; part <= saved->launch->world_size; part++)
        require(commit_has_part(saved->record, part) == is_of(saved, part) &&
                    holders[part] >= (is_of(saved, part) ? saved->launch->least_copies : 0),
                "whole or absent: checkpoint %" PRIu64 " is committed with %u copies of %s",
                saved->ref.id, holders[part], layout_part(part).text);
}

/* A rebuild knows only of what it finds. */
static bool is_in_service(const struct saved *saved, const struct disk *disk, uint32_t part)
{
    const struct part *found = find_part(saved, disk, part);
    return !disk->given_up && !(saved->launch->job_model->awaits_rebuild &&
                                (disk->wiped || found->state == PART_VANISHED));
}

static void check_archived(const struct saved *saved)
{
    for (uint32_t part = 0; part <= saved->launch->world_size; part++)
        if (is_of(saved, part))
            holdings_check_part(saved, disk_archive(), part);
}

void holdings_check_change(const struct saved *saved, const Pb__CommitRecord *commit)
{
    struct saved changed = *saved;
    changed.record = (Pb__CommitRecord *)commit;
    if (commit->archival == PB__ARCHIVAL__ARCHIVED)
        check_archived(&changed);
    if (commit->archival == PB__ARCHIVAL__ARCHIVED && saved->record->archival != commit->archival)
        tally(SEEN_ARCHIVING);
    require(!commit->pruned || commit->archival == PB__ARCHIVAL__ARCHIVED ||
                commit->condition == PB__CONDITION__REJECTED,
            "whole or absent: checkpoint %" PRIu64 " is listed, and kept nowhere", saved->ref.id);
    if (commit->pruned)
        return;
    scoped_memory uint32_t *before = count_holders(saved, saved->record, is_in_service);
    scoped_memory uint32_t *after = count_holders(saved, commit, check_copy);
    for (uint32_t part = 0; part <= saved->launch->world_size; part++)
        require(after[part] >= before[part] || after[part] >= commit->copies,
                "whole or absent: a copy of %s of checkpoint %" PRIu64 " is needed, and given up",
                layout_part(part).text, saved->ref.id);

    for (size_t i = 0; i < commit->n_holdings; i++)
        if (!commit_holding(saved->record, commit->holdings[i]->node))
            tally(SEEN_REPAIR);
    for (size_t i = 0; i < saved->record->n_holdings; i++) {
        uint64_t node = saved->record->holdings[i]->node;
        if (!commit_holding(commit, node) && disk_of_node(node)->mode == PB__NODE_MODE__DRAINING)
            tally(SEEN_DRAINED_COPY);
    }
}

void holdings_check_removal(const struct saved *saved, const struct disk *disk)
{
    bool is_counted_on = disk == disk_archive() ? saved->record->archival == PB__ARCHIVAL__ARCHIVED
                                                : commit_holding(saved->record, disk->node) != NULL;
    require(!is_counted_on,
            "whole or absent: checkpoint %" PRIu64 " is removed from %s, where the catalog has it",
            saved->ref.id, disk->name);
}

static bool is_intact(const struct saved *saved, const struct disk *disk, uint32_t number)
{
    const struct part *part = find_part(saved, disk, number);
    return !disk->wiped && part && part->state == PART_INTACT;
}

static bool is_intact_and_active(const struct saved *saved, const struct disk *disk, uint32_t part)
{
    return disk->mode == PB__NODE_MODE__ACTIVE && is_intact(saved, disk, part);
}

static bool is_intact_in_service(const struct saved *saved, const struct disk *disk, uint32_t part)
{
    return !disk->given_up && is_intact(saved, disk, part);
}

static bool is_intact_and_durable(const struct saved *saved, const struct disk *disk, uint32_t part)
{
    return !disk->is_volatile && is_intact_and_active(saved, disk, part);
}

uint32_t holdings_count_copies(const struct saved *saved, bool only_durable)
{
    scoped_memory uint32_t *holders = count_holders(
        saved, saved->record, only_durable ? is_intact_and_durable : is_intact_and_active);
    uint32_t fewest = UINT32_MAX;
    for (uint32_t part = 0; part <= saved->launch->world_size; part++)
        if (is_of(saved, part) && holders[part] < fewest)
            fewest = holders[part];
    return fewest;
}

bool holdings_are_whole(const struct saved *saved)
{
    scoped_memory uint32_t *holders = count_holders(saved, saved->record, is_intact_in_service);
    bool archived = saved->record->archival == PB__ARCHIVAL__ARCHIVED;
    for (uint32_t part = 0; part <= saved->launch->world_size; part++)
        if (is_of(saved, part) && !holders[part] &&
            !(archived && is_intact(saved, disk_archive(), part)))
            return false;
    return true;
}
