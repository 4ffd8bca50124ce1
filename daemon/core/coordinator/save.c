/*
 * A save collects an offer from each rank. Then it waits its turn, in the order in which the chief
 * offered: one save at a time is written, by all its nodes at once. When each has voted, one swap
 * commits it and prunes what it replaces. Until that swap any failure ends the save, for all ranks.
 */
#include "daemon/core/coordinator/save.h"

#include <inttypes.h>
#include <string.h>

#include "daemon/core/coordinator/petition.h"
#include "daemon/core/coordinator/roll.h"
#include "daemon/core/coordinator/vitals.h"
#include "daemon/core/copies.h"
#include "daemon/core/history.h"
#include "daemon/core/retention.h"
#include "proto/protocol.h"
#include "proto/scope.h"

enum {
    REMEMBERED_FAILURES = 2 * LIMIT_SAVES_IN_FLIGHT,
};

enum save_state {
    SAVE_COLLECTING,
    SAVE_QUEUED,
    SAVE_WRITING,
    SAVE_WRITTEN,
    SAVE_RECORDING,
};

static const struct state_rule rules[] = {
    [SAVE_COLLECTING] = {"save collecting", STATE(SAVE_QUEUED)},
    [SAVE_QUEUED] = {"save queued", STATE(SAVE_WRITING)},
    [SAVE_WRITING] = {"save writing", STATE(SAVE_WRITTEN)},
    [SAVE_WRITTEN] = {"save written", STATE(SAVE_RECORDING)},
    [SAVE_RECORDING] = {"save recording", 0},
};

struct save {
    struct list link;
    enum save_state state;
    uint64_t serial; /* among the saves that the attempt has begun */
    int64_t begun_ms;
    Pb__Offer *first, *chief;
    bool all_snapshots;
    struct roll ranks, voters;

    struct bitset parts;

    Pb__Checkpoint checkpoint; /* borrows from the chief's offer */
    Pb__CommitRecord commit;   /* owns only its holdings */
    struct copies copies;
    struct error shortfall;
};

/* For ranks that arrive after a save has failed. */
struct failed_save {
    struct list link;
    uint64_t number;
    struct error error;
};

static void move(struct core *core, struct attempt *attempt, struct save *save,
                 enum save_state state)
{
    save->state = state_move(core, &attempt->job, rules, save->state, state);
}

static void free_save(struct save *save)
{
    messages_free(save->commit.holdings, save->commit.n_holdings);
    copies_clear(&save->copies);
    bitset_clear(&save->parts);
    roll_clear(&save->ranks);
    roll_clear(&save->voters);
    message_free(save->first);
    message_free(save->chief);
    list_remove(&save->link);
    free(save);
}

static void settle(struct core *core, struct attempt *attempt, struct save *save,
                   Pb__Settle *message)
{
    message->key = save->first->key;
    attempt_broadcast(core, attempt, PEER(SETTLE, settle, message));
    petitions_settle(core, attempt, save->first->series, save->serial, message);
    free_save(save);
}

static void forget_failure(struct failed_save *failed)
{
    list_remove(&failed->link);
    free(failed);
}

void saves_forget_failures(struct attempt *attempt)
{
    list_each (struct failed_save, failed, &attempt->failed_saves, link)
        forget_failure(failed);
}

static void remember_failure(struct attempt *attempt, uint64_t number, const struct error *error)
{
    if (list_length(&attempt->failed_saves) == REMEMBERED_FAILURES)
        forget_failure(list_first(&attempt->failed_saves, struct failed_save, link));
    struct failed_save *failed = memory_new(struct failed_save);
    failed->number = number;
    failed->error = *error;
    list_append(&attempt->failed_saves, &failed->link);
}

static void fail_save(struct core *core, struct attempt *attempt, struct save *save,
                      const struct error *cause, bool in_doubt)
{
    struct error error;
    error_set(&error, cause->code, "the save at %s %s: %s",
              position_describe(save->first->position).text,
              in_doubt ? "could not be confirmed" : "failed", cause->text);
    attempt_log(core, LOG_WARNING, attempt, "%s", error.text);
    core->counters.failed_saves[error.code]++;
    attempt->failing++;
    vitals_note_failure(core, attempt, &error);
    if (save->state == SAVE_COLLECTING && !save->first->key->alone)
        remember_failure(attempt, save->first->key->number, &error);
    Pb__Settle message = MESSAGE(settle, .failure = WIRE_ERROR(&error), .in_doubt = in_doubt);
    settle(core, attempt, save, &message);
}

void saves_fail_refused(struct core *core, struct attempt *attempt)
{
    list_each (struct save, save, &attempt->saves, link) {
        struct error error;
        if (save->state == SAVE_COLLECTING &&
            !attempt_accepts_save(attempt, save->first->key, &error))
            fail_save(core, attempt, save, &error, false);
    }
}

static bool has_offer_of(const struct attempt *attempt, const struct save *save, size_t member)
{
    for (uint32_t rank = 0; rank < attempt->terms->world_size; rank++)
        if (attempt->ranks[rank].member == member && bitset_has(&save->ranks.present, rank))
            return true;
    return false;
}

/* A member that is only stopping still writes the saves that are whole. */
void saves_fail_of_member(struct core *core, struct attempt *attempt, size_t member,
                          const struct error *error)
{
    enum save_state last = attempt->members[member].lost ? SAVE_WRITING : SAVE_COLLECTING;
    list_each (struct save, save, &attempt->saves, link)
        if (save->state <= last && has_offer_of(attempt, save, member) &&
            !bitset_has(&save->voters.present, member))
            fail_save(core, attempt, save, error, false);
}

void saves_skip_to(struct core *core, struct attempt *attempt, uint32_t rank, uint64_t number)
{
    struct error missed;
    error_set(&missed, ERROR_PEER_LOST, "%s missed it while a daemon was out of reach",
              rank_describe(attempt, rank).text);
    attempt->ranks[rank].next_save = number;
    if (number > attempt->next_save) {
        attempt->next_save = number;
        attempt->lapse = missed;
    }
    list_each (struct save, save, &attempt->saves, link) {
        const Pb__SaveKey *key = save->first->key;
        if (!key->alone && key->number < number && !bitset_has(&save->ranks.present, rank))
            fail_save(core, attempt, save, &missed, false);
    }
}

void saves_fail_all(struct core *core, struct attempt *attempt, const struct error *error)
{
    list_each (struct save, save, &attempt->saves, link)
        fail_save(core, attempt, save, error, false);
}

static void answer_latecomer(struct core *core, struct attempt *attempt, uint64_t sender,
                             const Pb__Offer *offer)
{
    struct error error;
    error_set(&error, ERROR_TIMEOUT, "the other ranks gave up the save at %s long ago",
              position_describe(offer->position).text);
    if (attempt->lapse.code)
        error_set(&error, attempt->lapse.code, "the save at %s failed: %s",
                  position_describe(offer->position).text, attempt->lapse.text);
    list_each (struct failed_save, failed, &attempt->failed_saves, link)
        if (failed->number == offer->key->number)
            error = failed->error;
    Pb__Settle message = MESSAGE(settle, .key = offer->key, .failure = WIRE_ERROR(&error));
    attempt_send(core, attempt, sender, PEER(SETTLE, settle, &message));
}

/* Returns NULL for a save that is over. */
static struct save *open_save(const struct core *core, struct attempt *attempt,
                              const Pb__Offer *offer)
{
    const Pb__SaveKey *key = offer->key;
    list_each (struct save, save, &attempt->saves, link)
        if (save_key_equal(save->first->key, key))
            return save;
    if (!key->alone && key->number < attempt->next_save)
        return NULL;
    if (!key->alone)
        attempt->next_save = key->number + 1;

    struct save *save = memory_new(struct save);
    save->serial = ++attempt->saves_begun;
    save->begun_ms = core->now.steady_ms;
    save->first = message_copy(offer);
    save->all_snapshots = true;
    save->ranks = roll_make(attempt->terms->world_size);
    save->parts = bitset_make(part_of_shard(attempt->terms->world_size));
    bitset_add(&save->parts, CHIEF_PART);
    list_append(&attempt->saves, &save->link);
    return save;
}

static bool check_offer(const struct attempt *attempt, const struct save *save,
                        const Pb__Offer *offer, struct error *error)
{
    if (!attempt_accepts_save(attempt, offer->key, error))
        return false;
    message_to_error(offer->failure, error);
    if (error->code)
        return fail(error, error->code, "on rank %" PRIu32 ", %s", offer->rank, error->text);
    if (strcmp(offer->series, save->first->series) != 0)
        return fail(error, ERROR_MISMATCH,
                    "rank %" PRIu32 " saves to the series \"%s\", but rank %" PRIu32
                    " to \"%s\"; all ranks must make the same saves",
                    save->first->rank, save->first->series, offer->rank, offer->series);
    if (!position_equal(offer->position, save->first->position))
        return fail(error, ERROR_MISMATCH,
                    "rank %" PRIu32 " saves %s, but rank %" PRIu32 " saves %s; all ranks must "
                    "make the same saves",
                    save->first->rank, position_describe(save->first->position).text, offer->rank,
                    position_describe(offer->position).text);
    return true;
}

void saves_offer(struct core *core, struct attempt *attempt, uint64_t sender,
                 const Pb__Offer *offer)
{
    if (!attempt_has_rank(attempt, offer->rank))
        return;
    if (!offer->key->alone)
        attempt->ranks[offer->rank].next_save = offer->key->number + 1;
    struct save *save = open_save(core, attempt, offer);
    if (!save) {
        answer_latecomer(core, attempt, sender, offer);
        return;
    }
    if (!roll_add_rank(core, &save->ranks, attempt, offer->rank))
        return;

    struct error error;
    if (!check_offer(attempt, save, offer, &error)) {
        fail_save(core, attempt, save, &error, false);
        return;
    }
    save->all_snapshots &= offer->snapshot;
    if (offer->has_shard)
        bitset_add(&save->parts, part_of_shard(offer->rank));
    if (offer->rank == 0) {
        save->chief = message_copy(offer);
        list_remove(&save->link);
        list_append(&attempt->saves, &save->link);
    }
    if (save->chief && (offer->key->alone || bitset_is_full(&save->ranks.present)))
        move(core, attempt, save, SAVE_QUEUED);
}

/* Only saves that the chief has offered have a place in the order. */
static struct save *first_in_order(struct attempt *attempt)
{
    list_each (struct save, save, &attempt->saves, link)
        if (save->chief)
            return save;
    return NULL;
}

static void begin_writing(struct core *core, struct attempt *attempt, struct save *save)
{
    const Pb__Offer *chief = save->chief;
    move(core, attempt, save, SAVE_WRITING);
    save->checkpoint = (Pb__Checkpoint)MESSAGE(
        checkpoint, .id = ++attempt->last_id, .attempt = attempt->number, .series = chief->series,
        .position = chief->position, .n_metrics = chief->n_metrics, .metrics = chief->metrics,
        .world_size = attempt->terms->world_size, .created_ms = core->now.unix_ms,
        .fingerprint = attempt->terms->fingerprint);
    save->commit = (Pb__CommitRecord)MESSAGE(
        commit_record, .format = RECORD_FORMAT, .checkpoint = &save->checkpoint, .reason = "",
        .parts = {(save->parts.capacity + 7) / 8, save->parts.bits},
        .copies = attempt_copies(attempt));
    save->voters = roll_of_members(core, attempt, &save->ranks);

    Pb__Write write =
        MESSAGE(write, .key = chief->key, .commit = &save->commit,
                .chief_files = chief->chief_files, .strict = attempt->terms->copies != 0);
    for (size_t i = 0; i < attempt->member_count; i++) {
        if (i == 0 || (!chief->key->alone && !attempt->members[i].lost))
            attempt_send(core, attempt, attempt->members[i].node, PEER(WRITE, write, &write));
        else
            bitset_add(&save->voters.present, i);
    }
}

void saves_vote(struct core *core, struct attempt *attempt, uint64_t sender, const Pb__Vote *vote)
{
    struct save *save = first_in_order(attempt);
    if (!save || save->state != SAVE_WRITING || save->checkpoint.id != vote->id ||
        !roll_add_member(core, &save->voters, attempt, sender))
        return;
    struct error error;
    message_to_error(vote->failure, &error);
    if (error.code) {
        fail_save(core, attempt, save, &error, false);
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
        move(core, attempt, save, SAVE_WRITTEN);
        return;
    }
    error_set(&error, ERROR_UNAVAILABLE, "a part that was handed over is gone");
    fail_save(core, attempt, save, &error, false);
}

static void describe_commit(struct core *core, struct attempt *attempt, struct change *change)
{
    struct save *save = first_in_order(attempt);
    history_add_commit(change, &save->checkpoint, core->now.unix_ms);
    Pb__Series *series = change_series(change, save->checkpoint.series);
    save->commit.previous = series->last_id;
    series->last_id = save->checkpoint.id;
    series->tries = 0;
    if (save->chief->policy)
        series->policy = save->chief->policy;
    change_make_final(change);
    change_put(change, &save->commit);
    change->record.last_id = save->checkpoint.id;
    /* An import into another series says nothing about the training. */
    if (!attempt->terms->importing || commit_is_in(&save->commit, BACKUP_SERIES)) {
        change->record.fingerprint = save->checkpoint.fingerprint;
        change->record.finished = false;
    }

    SCOPED(lineup_clear) struct lineup all = ledger_lineup(&attempt->ledger, series->name);
    array_append(all.commits, all.count, &save->commit);
    SCOPED(lineup_clear) struct lineup old = retention_prune(&all, save->chief->policy);
    for (size_t i = 0; i < old.count && change_has_room(change); i++)
        change_prune(change, old.commits[i]);
}

static void committed(struct core *core, struct attempt *attempt, const struct error *error,
                      bool in_doubt)
{
    struct save *save = first_in_order(attempt);
    if (error->code) {
        fail_save(core, attempt, save, error, in_doubt);
        return;
    }
    core->counters.commits++;
    core->counters.commit_ms += (uint64_t)(core->now.steady_ms - save->begun_ms);
    attempt->failing = 0;
    attempt->last_failure.code = ERROR_NONE;
    const Pb__Checkpoint *checkpoint = &save->checkpoint;
    attempt_log(core, LOG_INFO, attempt,
                "committed checkpoint %" PRIu64 " at %s, %" PRIu64 " bytes, to the series \"%s\"",
                checkpoint->id, position_describe(checkpoint->position).text, save->commit.bytes,
                checkpoint->series);
    Pb__Commit commit = MESSAGE(commit, .id = checkpoint->id, .position = checkpoint->position,
                                .series = checkpoint->series);
    Pb__Settle message = MESSAGE(settle, .commit = &commit);
    if (save->shortfall.code && !attempt->short_of_copies) {
        error_set(&save->shortfall, save->shortfall.code,
                  "checkpoints have one copy for now, and the last with two is kept: %s",
                  save->shortfall.text);
        message.warning = save->shortfall.text;
        attempt_log(core, LOG_WARNING, attempt, "%s", message.warning);
    }
    attempt->short_of_copies = save->shortfall.code != ERROR_NONE;
    settle(core, attempt, save, &message);
}

/* A backup snapshot that is still waiting for the disk is of no use once a newer one is whole. */
static void replace_outrun_snapshots(struct core *core, struct attempt *attempt)
{
    struct save *older = NULL;
    list_each (struct save, save, &attempt->saves, link) {
        if (!save->chief || strcmp(save->chief->series, BACKUP_SERIES) != 0)
            continue;
        bool replaceable = save->state == SAVE_QUEUED && save->all_snapshots &&
                           !retention_seeks_treasures(save->chief->policy);
        if (older && replaceable && older->chief->key->alone == save->chief->key->alone) {
            attempt_log(core, LOG_INFO, attempt,
                        "the disk is behind: a newer snapshot replaces that at %s",
                        position_describe(older->chief->position).text);
            core->counters.replaced_saves++;
            settle(core, attempt, older, &(Pb__Settle)PB__SETTLE__INIT);
        }
        older = replaceable ? save : NULL;
    }
}

/* Fails those whose turn has come and that the job has no room for, before they are written. */
static struct save *first_with_room(struct core *core, struct attempt *attempt)
{
    struct save *save;
    struct error error;
    while ((save = first_in_order(attempt)) && save->state == SAVE_QUEUED &&
           !ledger_has_room(&attempt->ledger, save->chief->series, &error))
        fail_save(core, attempt, save, &error, false);
    return save;
}

void saves_advance(struct core *core, struct attempt *attempt)
{
    static const struct recorder commit = {describe_commit, committed};
    replace_outrun_snapshots(core, attempt);
    struct save *save = first_with_room(core, attempt);
    if (save && save->state == SAVE_QUEUED) {
        begin_writing(core, attempt, save);
    } else if (save && save->state == SAVE_WRITTEN && !attempt->recorder) {
        move(core, attempt, save, SAVE_RECORDING);
        attempt_record(core, attempt, &commit);
    }
}

const struct roll *saves_find_wait(const struct attempt *attempt)
{
    list_each (struct save, save, &attempt->saves, link)
        if (save->state == SAVE_COLLECTING)
            return &save->ranks;
    return NULL;
}

static bool is_on_time(const struct core *core, const struct attempt *attempt,
                       const struct save *save, struct error *error)
{
    if (save->state == SAVE_COLLECTING)
        return roll_awaits_ranks(core, &save->ranks, attempt, "hand over", error);
    if (save->state == SAVE_WRITING)
        return roll_awaits_members(core, &save->voters, attempt, "write it to disk", error);
    return true;
}

void saves_tick(struct core *core, struct attempt *attempt)
{
    list_each (struct save, save, &attempt->saves, link) {
        struct error error;
        if (!is_on_time(core, attempt, save, &error))
            fail_save(core, attempt, save, &error, false);
    }
}
