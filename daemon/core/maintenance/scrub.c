/*
 * One part at a time on the whole node. A part that fails may only have been pruned or moved, so
 * the catalog is read again before anything is done about it.
 */
#include "daemon/core/maintenance/scrub.h"

#include <inttypes.h>
#include <stdlib.h>
#include <syslog.h>

#include "common/error.h"
#include "daemon/base/memory.h"
#include "daemon/core/replica/lease.h"
#include "daemon/core/replica/local_job.h"
#include "daemon/core/replica/verify.h"
#include "daemon/core/state/read_ledger.h"
#include "daemon/core/state/state.h"
#include "daemon/model/copies.h"
#include "daemon/model/layout.h"
#include "daemon/model/ledger.h"
#include "daemon/model/message.h"
#include "daemon/model/task.h"

enum {
    /* Bounds its memory, and how long other jobs wait for their turn. */
    CHECKPOINTS_AT_ONCE = 64
};

struct scrub {
    struct job job;
    Pb__CommitRecord **due;
    size_t count;

    struct lease *lease; /* of the checkpoint in hand */
    size_t next_part;
    struct task *task;
    struct numbers failed_parts;
};

static void read_next_part(struct core *core, struct scrub *scrub);

static void next_checkpoint(struct core *core, struct scrub *scrub)
{
    if (scrub->lease)
        lease_unref(core, scrub->lease);
    numbers_clear(&scrub->failed_parts);
    if (scrub->count == 0 || core->stopping) {
        messages_free(scrub->due, scrub->count);
        free(scrub);
        core->scrub = NULL;
        return;
    }
    Pb__CommitRecord *commit = scrub->due[--scrub->count];
    scrub->lease = lease_new(core, &scrub->job, commit);
    scrub->next_part = 0;
    message_free(commit);
    read_next_part(core, scrub);
}

static void repaired(struct core *core, void *owner, struct lease *lease, const struct error *error)
{
    if (error->code)
        emit_log(core, LOG_ERR, &lease->job,
                 "checkpoint %" PRIu64 " is damaged, and cannot be repaired: %s",
                 lease->commit->checkpoint->id, error->text);
    next_checkpoint(core, owner);
}

static void ledger_read(struct core *core, void *owner, struct ledger *ledger,
                        const struct error *error)
{
    (void)error;
    struct scrub *scrub = owner;
    const Pb__CommitRecord *commit = ledger_find(ledger, scrub->lease->commit->checkpoint->id);
    if (commit && commit_holding(commit, core->settings.node) && !scrub->lease->remove_on_release) {
        message_free(scrub->lease->commit);
        scrub->lease->commit = message_copy(commit);
        lease_verify(core, scrub->lease, scrub->failed_parts.items, scrub->failed_parts.count, NULL,
                     repaired, scrub);
    } else {
        next_checkpoint(core, scrub);
    }
}

static void part_read(struct core *core, struct task *task)
{
    struct scrub *scrub = task->owner;
    scrub->task = NULL;
    core->counters.scrubbed_bytes += task->part.bytes;
    if (task->error.code == ERROR_LOST) {
        numbers_add(&scrub->failed_parts, task->part.number);
    } else if (task->error.code) {
        if (!task->cancelled)
            task_log_failure(core, task);
        next_checkpoint(core, scrub);
        return;
    }
    read_next_part(core, scrub);
}

static void read_next_part(struct core *core, struct scrub *scrub)
{
    const Pb__Holding *own = commit_holding(scrub->lease->commit, core->settings.node);
    if (scrub->next_part < own->n_parts && !core->stopping) {
        struct task *task = scrub->task =
            emit_task(core, TASK_SCRUB_PART, &scrub->job, part_read, scrub);
        task->part.commit = scrub->lease->commit;
        task->part.number = own->parts[scrub->next_part++];
        task->part.ends_scrub = scrub->next_part == own->n_parts && !scrub->failed_parts.count;
    } else if (scrub->failed_parts.count && !core->stopping) {
        read_ledger(core, core->catalog, &scrub->job, ledger_read, scrub);
    } else {
        next_checkpoint(core, scrub);
    }
}

bool scrub_is_due(const struct core *core, int64_t since_ms)
{
    int64_t every_ms = core->settings.tuning.scrub_every_ms;
    /* A time far in the future came from a wrong clock, and must not put it off for good. */
    return since_ms <= core->now.unix_ms - every_ms || since_ms > core->now.unix_ms + every_ms;
}

static bool is_due(const struct core *core, const struct local_job *local_job,
                   const Pb__CommitRecord *commit)
{
    const struct found_checkpoint *found =
        scan_find(&local_job->scan, checkpoint_ref_of(commit->checkpoint));
    if (!found || commit->condition != PB__CONDITION__GOOD ||
        !commit_holding(commit, core->settings.node))
        return false;
    return scrub_is_due(core,
                        found->touched_ms ? found->touched_ms : commit->checkpoint->created_ms);
}

void scrub_review(struct core *core, const struct local_job *local_job, const struct ledger *ledger)
{
    if (core->scrub || !core->settings.tuning.scrub_every_ms)
        return;
    struct scrub *scrub = core->scrub = memory_new(struct scrub);
    scrub->job = local_job->job;
    for (size_t i = ledger->count; i-- > 0 && scrub->count < CHECKPOINTS_AT_ONCE;)
        if (is_due(core, local_job, ledger->commits[i]))
            array_append(scrub->due, scrub->count, message_copy(ledger->commits[i]));
    next_checkpoint(core, scrub);
}

/* A scrub is slow on purpose, and must not keep what was pruned on the disk. */
void scrub_tick(struct core *core)
{
    const struct scrub *scrub = core->scrub;
    if (scrub && scrub->task &&
        (scrub->lease->remove_on_release || !core->settings.tuning.scrub_every_ms))
        scrub->task->cancelled = true;
}
