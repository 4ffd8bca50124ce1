/*
 * A save collects an offer from each rank, and is then queued for commit.c. Until the swap that
 * commits it, any failure ends the save, for all ranks.
 */
#include "daemon/core/coordinator/save.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>
#include <syslog.h>

#include "common/error.h"
#include "common/text.h"
#include "daemon/base/bitset.h"
#include "daemon/base/list.h"
#include "daemon/base/memory.h"
#include "daemon/core/cluster/trust.h"
#include "daemon/core/coordinator/attempt.h"
#include "daemon/core/coordinator/barrier.h"
#include "daemon/core/coordinator/launch_work.h"
#include "daemon/core/coordinator/save_request.h"
#include "daemon/core/state/state.h"
#include "daemon/model/copies.h"
#include "daemon/model/layout.h"
#include "daemon/model/message.h"
#include "proto/limits.h"

enum {
    REMEMBERED_FAILURES = 2 * LIMIT_SAVES_IN_FLIGHT,
};

/* COLLECTING -> (STAGED) -> QUEUED -> WRITING -> WRITTEN -> RECORDING. A save may end in any of
 * them. */
static const struct state_rule rules[] = {
    [SAVE_COLLECTING] = {"save collecting", STATE(SAVE_STAGED) | STATE(SAVE_QUEUED)},
    [SAVE_STAGED] = {"save staged", STATE(SAVE_QUEUED)},
    [SAVE_QUEUED] = {"save queued", STATE(SAVE_WRITING)},
    [SAVE_WRITING] = {"save writing", STATE(SAVE_WRITTEN)},
    [SAVE_WRITTEN] = {"save written", STATE(SAVE_RECORDING)},
    [SAVE_RECORDING] = {"save recording", 0},
};

/* For ranks that arrive after a save has failed. */
struct failed_save {
    struct list link;
    uint64_t number;
    struct error error;
};

void save_move(struct core *core, struct attempt *attempt, struct save *save, enum save_state state)
{
    save->state = state_move(core, &attempt->job, rules, save->state, state);
    if (state == SAVE_QUEUED)
        save->queued_ms = save->all_staged ? core->now.steady_ms : save->begun_ms;
}

void save_describe(const struct core *core, const struct attempt *attempt, struct save *save)
{
    const Pb__Offer *chief = save->chief;
    save->checkpoint = (Pb__Checkpoint)MESSAGE(
        checkpoint, .attempt = attempt->number, .series = chief->series,
        .position = chief->position, .n_metrics = chief->n_metrics, .metrics = chief->metrics,
        .world_size = attempt->join->world_size, .created_ms = core->now.unix_ms,
        .fingerprint = attempt->join->fingerprint, .has_steps = chief->has_steps,
        .steps = chief->steps);
    save->commit = (Pb__CommitRecord)MESSAGE(
        commit_record, .format = RECORD_FORMAT, .checkpoint = &save->checkpoint, .reason = "",
        .parts = {(save->parts.capacity + 7) / 8, save->parts.bits},
        .copies = attempt_copies(attempt), .has_stage = chief->stage > 0, .stage = chief->stage,
        .n_identity = chief->n_identity, .identity = chief->identity, .has_label = chief->has_label,
        .label = chief->label, .has_follows_crash = save->follows_crash,
        .follows_crash = save->follows_crash);
}

static void free_save(struct save *save)
{
    messages_free(save->commit.holdings, save->commit.n_holdings);
    copies_clear(&save->copies);
    bitset_clear(&save->parts);
    barrier_clear(&save->ranks);
    barrier_clear(&save->voters);
    message_free(save->first);
    message_free(save->chief);
    list_remove(&save->link);
    free(save);
}

void save_conclude(struct core *core, struct attempt *attempt, struct save *save,
                   Pb__SaveEnd *message)
{
    message->key = save->first->key;
    attempt_broadcast(core, attempt, PEER(SAVE_END, save_end, message));
    save_requests_note_end(core, attempt, save->first->series, save->serial, message);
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

void save_fail(struct core *core, struct attempt *attempt, struct save *save,
               const struct error *cause, bool in_doubt)
{
    /* A rebuild counts a checkpoint that it finds whole. */
    in_doubt |= save->state >= SAVE_WRITING &&
                (attempt->met_rebuild || attempt->ledger.catalog != core->catalog ||
                 trust_check(core, &(struct error){0}) != TRUST_GIVEN);
    struct error error;
    error_set(&error, cause->code, "the save at %s %s: %s",
              position_describe(save->first->position).text,
              in_doubt ? "could not be confirmed" : "failed", cause->text);
    attempt_log(core, LOG_WARNING, attempt, "%s", error.text);
    core->counters.failed_saves[error.code]++;
    attempt->failing++;
    attempt_note_failure(core, attempt, &error);
    /* There may be no rank left to hear of it. */
    if (save->all_staged && save->state != SAVE_COLLECTING) {
        free(attempt->staged_loss);
        attempt->staged_loss = memory_format("%.*s", LIMIT_CAUSE_BYTES, error.text);
        text_clean(attempt->staged_loss);
        core->has_lost_staged |= core->stop_asked_ms != 0;
    }
    if (save->state == SAVE_COLLECTING && !save->first->key->alone)
        remember_failure(attempt, save->first->key->number, &error);
    Pb__SaveEnd message = MESSAGE(save_end, .failure = WIRE_ERROR(&error), .in_doubt = in_doubt);
    save_conclude(core, attempt, save, &message);
}

void saves_fail_refused(struct core *core, struct attempt *attempt)
{
    list_each (struct save, save, &attempt->saves, link) {
        struct error error;
        if (save->state == SAVE_COLLECTING &&
            !attempt_accepts_save(attempt, save->first->key, &error))
            save_fail(core, attempt, save, &error, false);
    }
}

static bool has_offer_of(const struct attempt *attempt, const struct save *save, size_t member)
{
    for (uint32_t rank = 0; rank < attempt->join->world_size; rank++)
        if (attempt->ranks[rank].member == member && bitset_has(&save->ranks.present, rank))
            return true;
    return false;
}

/* A member that is only stopping still writes the saves that are whole. */
void saves_fail_of_member(struct core *core, struct attempt *attempt, size_t member,
                          const struct error *error)
{
    enum save_state last = attempt->members[member]->lost ? SAVE_WRITING : SAVE_COLLECTING;
    list_each (struct save, save, &attempt->saves, link)
        if (save->state <= last && has_offer_of(attempt, save, member) &&
            !bitset_has(&save->voters.present, member))
            save_fail(core, attempt, save, error, false);
}

void saves_skip_to(struct core *core, struct attempt *attempt, uint32_t rank, uint64_t number)
{
    struct error missed;
    error_set(&missed, ERROR_PEER_LOST, "%s missed it while a daemon was out of reach",
              rank_describe(attempt, rank).text);
    attempt->ranks[rank].next_save = number;
    if (number > attempt->next_save) {
        attempt->next_save = number;
        attempt->missed_saves = missed;
    }
    list_each (struct save, save, &attempt->saves, link) {
        const Pb__SaveKey *key = save->first->key;
        if (!key->alone && key->number < number && !bitset_has(&save->ranks.present, rank))
            save_fail(core, attempt, save, &missed, false);
    }
}

void saves_leave_to_successor(struct attempt *attempt)
{
    list_each (struct save, save, &attempt->saves, link)
        if (save->state == SAVE_COLLECTING)
            free_save(save);
}

void saves_fail_all(struct core *core, struct attempt *attempt, const struct error *error)
{
    list_each (struct save, save, &attempt->saves, link)
        save_fail(core, attempt, save, error, false);
}

static void answer_late_offer(struct core *core, struct attempt *attempt, uint64_t sender,
                              const Pb__Offer *offer)
{
    struct error error;
    error_set(&error, ERROR_TIMEOUT, "the other ranks gave up the save at %s long ago",
              position_describe(offer->position).text);
    if (attempt->missed_saves.code)
        error_set(&error, attempt->missed_saves.code, "the save at %s failed: %s",
                  position_describe(offer->position).text, attempt->missed_saves.text);
    list_each (struct failed_save, failed, &attempt->failed_saves, link)
        if (failed->number == offer->key->number)
            error = failed->error;
    Pb__SaveEnd message = MESSAGE(save_end, .key = offer->key, .failure = WIRE_ERROR(&error));
    attempt_send(core, attempt, sender, PEER(SAVE_END, save_end, &message));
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
    save->all_snapshots = save->all_staged = true;
    save->ranks = barrier_make(attempt->join->world_size);
    save->parts = bitset_make(part_of_shard(attempt->join->world_size));
    bitset_add(&save->parts, CHIEF_PART);
    list_append(&attempt->saves, &save->link);
    return save;
}

static bool check_offer(const struct attempt *attempt, const struct save *save,
                        const Pb__Offer *offer, struct error *error)
{
    if (!attempt_accepts_save(attempt, offer->key, error) ||
        !attempt_accepts_series(attempt, offer->series, error))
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
    launch_work_note_steps(attempt, offer->rank, offer->steps);
    attempt->work.stall_ms = MAX(attempt->work.stall_ms, offer->stall_ms);
    struct save *save = open_save(core, attempt, offer);
    if (!save) {
        answer_late_offer(core, attempt, sender, offer);
        return;
    }
    if (!barrier_add_rank(core, &save->ranks, attempt, offer->rank))
        return;

    struct error error;
    if (!check_offer(attempt, save, offer, &error)) {
        save_fail(core, attempt, save, &error, false);
        return;
    }
    save->all_snapshots &= offer->snapshot;
    save->all_staged &= offer->staged;
    save->is_awaited |= offer->awaited;
    if (offer->has_shard)
        bitset_add(&save->parts, part_of_shard(offer->rank));
    if (offer->rank == 0) {
        save->chief = message_copy(offer);
        list_remove(&save->link);
        list_append(&attempt->saves, &save->link);
    }
    if (save->chief && (offer->key->alone || bitset_is_full(&save->ranks.present)))
        save_move(core, attempt, save, save->all_staged ? SAVE_STAGED : SAVE_QUEUED);
}

void saves_await(struct attempt *attempt, const Pb__SaveKey *key)
{
    list_each (struct save, save, &attempt->saves, link)
        save->is_awaited |= save_key_equal(save->first->key, key);
}

const struct barrier *saves_find_wait(const struct attempt *attempt)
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
        return barrier_awaits_ranks(core, &save->ranks, attempt, "hand over", error);
    if (save->state == SAVE_WRITING)
        return barrier_awaits_members(core, &save->voters, attempt, "write it to disk", error);
    return true;
}

void saves_tick(struct core *core, struct attempt *attempt)
{
    list_each (struct save, save, &attempt->saves, link) {
        struct error error;
        if (!is_on_time(core, attempt, save, &error))
            save_fail(core, attempt, save, &error, false);
    }
}
