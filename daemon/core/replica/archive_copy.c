#include "daemon/core/replica/archive_copy.h"

#include <inttypes.h>
#include <syslog.h>

#include "common/error.h"
#include "common/scope.h"
#include "daemon/base/memory.h"
#include "daemon/core/archive/monitor.h"
#include "daemon/core/cluster/liveness.h"
#include "daemon/core/cluster/peers.h"
#include "daemon/core/cluster/rpc.h"
#include "daemon/core/replica/damage.h"
#include "daemon/core/state/fanout.h"
#include "daemon/core/state/read_ledger.h"
#include "daemon/core/state/state.h"
#include "daemon/model/copies.h"
#include "daemon/model/layout.h"
#include "daemon/model/ledger.h"
#include "daemon/model/membership.h"
#include "daemon/model/message.h"
#include "daemon/model/task.h"

enum {
    /* Parts that a verify reads at once. A scrub reads one. */
    VERIFIED_AT_ONCE = 8
};

struct upload {
    struct fanout requests;
    completion *done;
    void *owner;
};

struct check {
    struct job job;
    Pb__CommitRecord *commit;
    enum task_kind kind;
    bool *progressed;
    struct numbers parts, damaged;
    size_t next;
    struct fanout reads;
    struct error error;
    completion *done;
    void *owner;
};

static bool can_upload(const struct core *core, uint64_t node)
{
    const struct peer *peer = membership_find(core->membership, node);
    return node == core->settings.node
               ? !archive_is_missing(core)
               : !peer_is_down(core, node) && !(peer && peer->lacks_archive);
}

/* A holder that has lacked the archive may have it again, and is asked for want of another. */
static uint64_t choose_holder(const struct core *core, struct copies holders, size_t turn)
{
    uint64_t chosen = 0;
    for (size_t i = 0; i < holders.count; i++) {
        uint64_t node = holders.items[(turn + i) % holders.count].node;
        if (can_upload(core, node))
            return node;
        chosen = chosen || peer_is_down(core, node) ? chosen : node;
    }
    return chosen;
}

bool archive_copy_is_possible(struct core *core, const Pb__CommitRecord *commit)
{
    for (size_t i = 0; i < commit->n_holdings; i++)
        liveness_track(core, commit->holdings[i]->node);
    SCOPED(copies_clear) struct copies copies = copies_of(commit);
    SCOPED(numbers_clear) struct numbers parts = commit_parts(commit);
    for (size_t i = 0; i < parts.count; i++) {
        uint64_t node = choose_holder(core, copies_of_part(&copies, parts.items[i]), 0);
        if (!node || !can_upload(core, node))
            return false;
    }
    return true;
}

static bool share_out(const struct core *core, const Pb__CommitRecord *commit,
                      const struct numbers *parts, struct copies *plan, struct error *error)
{
    SCOPED(copies_clear) struct copies copies = copies_of(commit);
    if (parts->count == 0)
        return fail(error, ERROR_LOST, "the record of checkpoint %" PRIu64 " lists no parts",
                    commit->checkpoint->id);
    for (size_t i = 0; i < parts->count; i++) {
        uint64_t node = choose_holder(core, copies_of_part(&copies, parts->items[i]), i);
        if (!node)
            return fail(error, ERROR_UNAVAILABLE, "no node that holds %s is up",
                        layout_part(parts->items[i]).text);
        copies_add(plan, node, &parts->items[i], 1);
    }
    return true;
}

static void uploaded(struct core *core, void *owner, const struct error *error)
{
    scoped_memory struct upload *upload = owner;
    upload->done(core, upload->owner, error);
}

void archive_copy_upload(struct core *core, const struct job *job, const Pb__CommitRecord *commit,
                         const struct numbers *parts, completion *done, void *owner)
{
    SCOPED(copies_clear) struct copies plan = {0};
    struct error error;
    if (!share_out(core, commit, parts, &plan, &error)) {
        done(core, owner, &error);
        return;
    }
    struct upload *upload =
        memory_copy(&(struct upload){.done = done, .owner = owner}, sizeof *upload);
    fanout_begin(&upload->requests, uploaded, upload);
    Pb__CommitRecord shares;
    copies_put_in(&plan, &shares);
    for (size_t i = 0; i < shares.n_holdings; i++) {
        const Pb__Holding *share = shares.holdings[i];
        Pb__ReplicaRequest request = MESSAGE(
            replica_request, .kind = PB__REPLICA_REQUEST__KIND__ARCHIVE,
            .commit = (Pb__CommitRecord *)commit, .n_parts = share->n_parts, .parts = share->parts);
        rpc_send(core, share->node, job, PEER(REPLICA_REQUEST, replica_request, &request),
                 &(struct rpc_handler){.done = rpc_finish_fanout,
                                       .owner = fanout_add(&upload->requests)});
    }
    messages_free(shares.holdings, shares.n_holdings);
    fanout_finish(core, &upload->requests, NULL);
}

static void end_check(struct core *core, void *owner)
{
    scoped_memory struct check *check = owner;
    check->done(core, check->owner, &check->error);
    message_free(check->commit);
    numbers_clear(&check->parts);
    numbers_clear(&check->damaged);
}

static void repaired(struct core *core, void *owner, const struct error *error)
{
    struct check *check = owner;
    emit_log(core, error->code ? LOG_ERR : LOG_WARNING, &check->job,
             "checkpoint %" PRIu64 " was damaged (%s), and %s%s", check->commit->checkpoint->id,
             check->error.text, error->code ? "cannot be repaired now: " : "is repaired",
             error->code ? error->text : "");
    core->counters.repaired_parts += error->code ? 0 : check->damaged.count;
    end_check(core, check);
}

static bool is_held(const struct core *core, const Pb__CommitRecord *commit, uint32_t part)
{
    for (size_t i = 0; i < commit->n_holdings; i++)
        if (holding_has(commit->holdings[i], part) &&
            !peer_is_gone(core, commit->holdings[i]->node))
            return true;
    return false;
}

/* It may only have been removed from the archive while it was being read. */
static void ledger_read(struct core *core, void *owner, struct ledger *ledger,
                        const struct error *error)
{
    struct check *check = owner;
    const Pb__CommitRecord *commit = ledger_find(ledger, check->commit->checkpoint->id);
    if (!commit || commit->archival != PB__ARCHIVAL__ARCHIVED ||
        !checkpoint_ref_equal(checkpoint_ref_of_copy(commit, true),
                              checkpoint_ref_of_copy(check->commit, true))) {
        check->error = *error;
        end_check(core, check);
        return;
    }
    core->counters.damaged_parts += check->damaged.count;
    numbers_sort(&check->damaged);
    bool are_held = true;
    for (size_t i = 0; i < check->damaged.count; i++)
        are_held &= is_held(core, commit, check->damaged.items[i]);
    if (are_held)
        archive_copy_upload(core, &check->job, commit, &check->damaged, repaired, check);
    else
        damage_record(core, &check->job, commit, check->error.text, end_check, check);
}

static void all_read(struct core *core, void *owner, const struct error *error)
{
    struct check *check = owner;
    if (error->code)
        error_set(&check->error, error->code, "in the archive, %s", error->text);
    if (check->damaged.count && !core->stopping)
        read_ledger(core, core->catalog, &check->job, ledger_read, check);
    else
        end_check(core, check);
}

static void read_next(struct core *core, struct check *check);

static void part_read(struct core *core, struct task *task)
{
    struct check *check = task->owner;
    if (task->error.code == ERROR_LOST)
        numbers_add(&check->damaged, task->part.number);
    if (!task->error.code || task->error.code == ERROR_LOST)
        read_next(core, check);
    fanout_finish(core, &check->reads, &task->error);
}

static void read_next(struct core *core, struct check *check)
{
    if (check->next == check->parts.count)
        return;
    fanout_add(&check->reads);
    struct task *task = emit_task(core, check->kind, &check->job, part_read, check);
    task->cancelled = core->winding_down;
    task->archive = archive_recorded_id(core);
    task->progressed = check->progressed;
    task->part.commit = check->commit;
    task->part.number = check->parts.items[check->next++];
    task->part.is_absence_loss = core->now.unix_ms - check->commit->archive_checked_ms >=
                                 core->settings.tuning.repair_after_ms;
}

void archive_copy_check(struct core *core, const struct job *job, const Pb__CommitRecord *commit,
                        enum task_kind kind, bool *progressed, completion *done, void *owner)
{
    struct check *check = memory_new(struct check);
    *check = (struct check){.job = *job,
                            .commit = message_copy(commit),
                            .kind = kind,
                            .progressed = progressed,
                            .parts = commit_parts(commit),
                            .done = done,
                            .owner = owner};
    fanout_begin(&check->reads, all_read, check);
    for (size_t i = 0; i < (kind == TASK_ARCHIVE_SCRUB ? 1 : VERIFIED_AT_ONCE); i++)
        read_next(core, check);
    fanout_finish(core, &check->reads, NULL);
}
