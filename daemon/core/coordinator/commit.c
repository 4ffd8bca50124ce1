/*
 * A save:
 *
 * 1. Each worker hands its part to its node (worker/handover.c), which offers it to the
 *    coordinator.
 * 2. When all ranks have offered the same position (save.c), the save is queued, or else staged
 *    until it is due (staging.c). Saves are written one at a time, in the chief's order.
 * 3. The coordinator numbers the checkpoint, and sends Write. Each node hashes and syncs its parts,
 *    has other nodes fetch copies (replica/persist.c), and votes.
 * 4. With all votes in, one swap on the job's record commits the checkpoint. The same swap drops
 *    the older ones that the series' policy no longer wants (model/retention.c).
 * 5. The members and holders hear of the change, remove what it has dropped (replica/gc.c),
 *    and tell their workers.
 *
 * Any failure before the swap fails the save for all ranks, and its files are removed: a rank that
 * is gone or late, a node that is lost, a disk that refuses. A swap that loses a race is made
 * again, unless the attempt was superseded. If the catalog is out of reach, the swap waits for it.
 * If its outcome is still unknown after the timeout, the save is reported as unconfirmed, and the
 * files stay until the catalog has been read again.
 */
#include "daemon/core/coordinator/commit.h"

#include <inttypes.h>
#include <string.h>
#include <syslog.h>

#include "common/error.h"
#include "common/scope.h"
#include "daemon/base/bitset.h"
#include "daemon/base/list.h"
#include "daemon/base/memory.h"
#include "daemon/core/cluster/durability.h"
#include "daemon/core/coordinator/attempt.h"
#include "daemon/core/coordinator/attempt_txn.h"
#include "daemon/core/coordinator/barrier.h"
#include "daemon/core/coordinator/commit_change.h"
#include "daemon/core/coordinator/save.h"
#include "daemon/core/coordinator/staging.h"
#include "daemon/core/state/state.h"
#include "daemon/model/change.h"
#include "daemon/model/copies.h"
#include "daemon/model/ledger.h"
#include "daemon/model/message.h"
#include "daemon/model/retention.h"
#include "proto/protocol.h"

/* Only saves that the chief has offered have a place in the order, and staged ones not yet. */
static struct save *first_in_order(struct attempt *attempt)
{
    list_each (struct save, save, &attempt->saves, link)
        if (save->chief && save->state != SAVE_STAGED)
            return save;
    return NULL;
}

static void begin_writing(struct core *core, struct attempt *attempt, struct save *save)
{
    const Pb__Offer *chief = save->chief;
    save_move(core, attempt, save, SAVE_WRITING);
    /* A staged save that came earlier may yet be queued. */
    list_remove(&save->link);
    list_prepend(&attempt->saves, &save->link);
    save_describe(core, attempt, save);
    save->checkpoint.id = ++attempt->last_id;
    save->voters = barrier_of_members(core, attempt, &save->ranks);

    Pb__Write write =
        MESSAGE(write, .key = chief->key, .commit = &save->commit,
                .chief_files = chief->chief_files, .strict = attempt->join->copies != 0);
    for (size_t i = 0; i < attempt->member_count; i++) {
        if (i == 0 || (!chief->key->alone && !attempt->members[i]->lost))
            attempt_send(core, attempt, attempt->members[i]->node, PEER(WRITE, write, &write));
        else
            bitset_add(&save->voters.present, i);
    }
}

void commit_vote(struct core *core, struct attempt *attempt, uint64_t sender, const Pb__Vote *vote)
{
    struct save *save = first_in_order(attempt);
    if (!save || save->state != SAVE_WRITING || save->checkpoint.id != vote->id ||
        !barrier_add_member(core, &save->voters, attempt, sender))
        return;
    struct error error;
    message_to_error(vote->failure, &error);
    if (error.code) {
        if (vote->shortfall)
            attempt->lacked_copies_ms = core->now.steady_ms;
        save_fail(core, attempt, save, &error, false);
        return;
    }

    if (vote->shortfall)
        message_to_error(vote->shortfall, &save->shortfall);
    copies_add_holdings(&save->copies, vote->holdings, vote->n_holdings);
    save->commit.bytes += vote->bytes;
    if (!bitset_is_full(&save->voters.present))
        return;
    copies_put_in(&save->copies, &save->commit);
    /* Whatever has gone wrong on the way, nothing is committed with a part that nobody holds. */
    if (commit_fewest_copies(&save->commit) > 0) {
        save_move(core, attempt, save, SAVE_WRITTEN);
        return;
    }
    error_set(&error, ERROR_UNAVAILABLE, "a part that was handed over is gone");
    save_fail(core, attempt, save, &error, false);
}

static void describe_commit(struct core *core, struct attempt *attempt, struct change *change)
{
    commit_change_describe(core, attempt, first_in_order(attempt), change);
}

static void committed(struct core *core, struct attempt *attempt, const struct error *error,
                      bool in_doubt)
{
    struct save *save = first_in_order(attempt);
    if (error->code) {
        save_fail(core, attempt, save, error, in_doubt);
        return;
    }
    core->counters.commits++;
    core->counters.commit_ms += (uint64_t)(core->now.steady_ms - save->queued_ms);
    commit_change_note_done(core, attempt, save);
    staging_note_commit(core, attempt, save);
    attempt->failing = 0;
    attempt->met_rebuild = false;
    attempt->last_failure.code = ERROR_NONE;
    const Pb__Checkpoint *checkpoint = &save->checkpoint;
    attempt_log(core, LOG_INFO, attempt,
                "committed checkpoint %" PRIu64 " at %s, %" PRIu64 " bytes, to the series \"%s\"",
                checkpoint->id, position_describe(checkpoint->position).text, save->commit.bytes,
                checkpoint->series);
    Pb__Commit commit = MESSAGE(commit, .id = checkpoint->id, .position = checkpoint->position,
                                .series = checkpoint->series);
    Pb__SaveEnd message = MESSAGE(save_end, .commit = &commit);
    if (save->shortfall.code && !attempt->short_of_copies) {
        error_set(&save->shortfall, save->shortfall.code,
                  "checkpoints have one copy for now, and the last with two is kept: %s",
                  save->shortfall.text);
        message.warning = save->shortfall.text;
        attempt_log(core, LOG_WARNING, attempt, "%s", message.warning);
    }
    if (!message.warning && !attempt->has_told_volatile &&
        durability_is_short(core, &save->commit)) {
        message.warning = "some copies of this job's checkpoints are in memory (tmpfs or ramfs), "
                          "and go with a reboot; the last that has most on disks is kept";
        attempt->has_told_volatile = true;
    }
    attempt->short_of_copies = save->shortfall.code != ERROR_NONE;
    save_conclude(core, attempt, save, &message);
}

/* A backup snapshot that is still waiting for the disk is of no use once a newer one is whole. */
static bool is_replaceable(const struct save *save)
{
    return save->chief && strcmp(save->chief->series, BACKUP_SERIES) == 0 &&
           save->state == SAVE_QUEUED && !retention_has_long_term_rule(save->chief->policy);
}

/*
 * A backup that is still waiting for the disk is of no use once newer ones are whole: one, for a
 * snapshot, whose memory is scarce, and otherwise as many as would prune it anyway.
 */
static bool is_outrun(const struct attempt *attempt, const struct save *save)
{
    uint32_t keep = save->chief->policy ? save->chief->policy->keep : KEEP_ALL;
    uint32_t newer = 0;
    for (const struct save *next = save;
         (next = list_after(&attempt->saves, next, struct save, link));) {
        if (!next->chief || strcmp(next->chief->series, BACKUP_SERIES) != 0)
            continue;
        if (!is_replaceable(next) || next->chief->key->alone != save->chief->key->alone ||
            next->chief->stage != save->chief->stage)
            return false;
        newer++;
        if ((newer == 1 && save->all_snapshots && next->all_snapshots) || newer == keep)
            return true;
    }
    return false;
}

static void replace_outrun_backups(struct core *core, struct attempt *attempt)
{
    list_each (struct save, save, &attempt->saves, link) {
        if (!is_replaceable(save) || !is_outrun(attempt, save))
            continue;
        attempt_log(core, LOG_INFO, attempt, "the disk is behind: a newer %s replaces that at %s",
                    save->all_snapshots ? "snapshot" : "backup",
                    position_describe(save->chief->position).text);
        core->counters.replaced_saves++;
        save_conclude(core, attempt, save, &(Pb__SaveEnd)PB__SAVE_END__INIT);
    }
}

/* Fails those whose turn has come and that the job has no room for, before they are written. */
static struct save *first_with_room(struct core *core, struct attempt *attempt)
{
    struct save *save;
    struct error error;
    while ((save = first_in_order(attempt)) && save->state == SAVE_QUEUED &&
           !ledger_has_room(&attempt->ledger, save->chief->series, &error))
        save_fail(core, attempt, save, &error, false);
    return save;
}

void commit_advance(struct core *core, struct attempt *attempt)
{
    static const struct txn commit = {describe_commit, committed};
    staging_advance(core, attempt);
    replace_outrun_backups(core, attempt);
    struct save *save = first_with_room(core, attempt);
    if (save && save->state == SAVE_QUEUED) {
        begin_writing(core, attempt, save);
    } else if (save && save->state == SAVE_WRITTEN && !attempt->txn) {
        save_move(core, attempt, save, SAVE_RECORDING);
        attempt_txn_run(core, attempt, &commit);
    }
}
