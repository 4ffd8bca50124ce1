/*
 * On Write, the parts are deposited, and the node votes.
 * On Settle, the node tidies up and only then tells its workers, so that a worker whose wait() has
 * returned finds no temp directory, no pruned checkpoint and no space taken by a failed one.
 */
#include "daemon/core/node/batch.h"

#include <inttypes.h>
#include <string.h>

#include "daemon/core/checksum.h"
#include "daemon/core/node/hold.h"
#include "daemon/core/node/shelf.h"

struct batch {
    struct list in_crew;
    struct crew *crew;
    Pb__SaveKey key;
    struct offer *offers;
    size_t offer_count;
    unsigned chores; /* in flight */

    struct deposit deposit; /* from Write on */
    bool voted;

    Pb__Settle *settle;
    bool tidied, told;
};

static void advance(struct core *core, struct batch *batch);

uint32_t batch_hash_file_name(const char *path)
{
    return (uint32_t)XXH3_64bits(path, strlen(path));
}

/* A rank that is late for a save that has failed gets a batch, and a Settle, of its own. */
static struct batch *open_batch(struct crew *crew, const Pb__SaveKey *key)
{
    list_each (struct batch, batch, &crew->batches, in_crew)
        if (!batch->settle && save_key_equal(&batch->key, key))
            return batch;

    struct batch *batch = memory_new(struct batch);
    batch->crew = crew_ref(crew);
    batch->key = (Pb__SaveKey)MESSAGE(save_key, .number = key->number, .alone = key->alone);
    list_append(&crew->batches, &batch->in_crew);
    return batch;
}

static void free_batch(struct core *core, struct batch *batch)
{
    for (size_t i = 0; i < batch->offer_count; i++) {
        names_clear(&batch->offers[i].discarded_files);
        session_unref(core, batch->offers[i].session);
    }
    list_remove(&batch->in_crew);
    crew_unref(core, batch->crew);
    free(batch->offers);
    deposit_clear(&batch->deposit);
    message_free(batch->settle);
    free(batch);
}

static void chore_done(struct core *core, struct task *task)
{
    struct batch *batch = task->owner;
    task_log_failure(core, task);
    batch->chores--;
    advance(core, batch);
}

static struct task *start_chore(struct core *core, struct batch *batch, enum task_kind kind)
{
    struct task *task = emit_task(core, kind, &batch->crew->job, chore_done, batch);
    task->moved = &batch->crew->moved;
    batch->chores++;
    return task;
}

static void remove_source(struct core *core, struct batch *batch, struct source *source)
{
    if (source->taken.text[0])
        start_chore(core, batch, TASK_REMOVE_TEMP)->prefix = source->taken;
    *source = (struct source){0};
}

void batch_add(struct core *core, struct session *session, const Pb__SaveKey *key,
               const struct offer *offer)
{
    struct batch *batch = open_batch(session->crew, key);
    array_append(batch->offers, batch->offer_count, *offer);
    struct offer *added = &batch->offers[batch->offer_count - 1];
    added->session = session_ref(session);
    added->ticket = session->last_ticket;
    session->unsettled++;

    if (added->main.discard)
        remove_source(core, batch, &added->main);
    if (added->shard.discard)
        remove_source(core, batch, &added->shard);
}

static void free_slots(struct batch *batch)
{
    for (size_t i = 0; i < batch->offer_count; i++) {
        if (batch->offers[i].slot)
            batch->offers[i].slot->busy = false;
        batch->offers[i].slot = NULL;
    }
}

static void images_freed(struct core *core, struct deposit *deposit)
{
    (void)core;
    free_slots(container_of(deposit, struct batch, deposit));
}

static void vote(struct core *core, struct batch *batch)
{
    const struct deposit *deposit = &batch->deposit;
    Pb__CommitRecord placed;
    copies_put_in(&deposit->copies, &placed);
    Pb__Vote vote = MESSAGE(vote, .id = deposit->commit->checkpoint->id, .bytes = deposit->bytes,
                            .n_holdings = placed.n_holdings, .holdings = placed.holdings,
                            .failure = WIRE_ERROR(&deposit->error),
                            .shortfall = WIRE_ERROR(&deposit->shortfall));
    crew_send(core, batch->crew, PEER(VOTE, vote, &vote));
    batch->voted = !vote.failure;
    messages_free(placed.holdings, placed.n_holdings);
}

static void deposited(struct core *core, struct deposit *deposit)
{
    struct batch *batch = container_of(deposit, struct batch, deposit);
    if (batch->settle)
        advance(core, batch);
    else
        vote(core, batch);
}

static void warn_of_stray_file(struct core *core, const struct batch *batch,
                               const struct offer *offer, const Pb__FileNames *chief_files)
{
    struct session *session = offer->session;
    for (size_t i = 0; i < offer->discarded_files.count && !session->warned_of_strays; i++) {
        const char *path = offer->discarded_files.items[i];
        if (numbers_sorted_contain(chief_files->hashes, chief_files->n_hashes,
                                   batch_hash_file_name(path)))
            continue;
        struct error note;
        error_set(&note, ERROR_NONE,
                  "rank %" PRIu32 " wrote \"%s\" and the chief did not, so it was not kept; "
                  "state that belongs to one rank goes in its shard",
                  session->rank, path);
        struct subject worker = {
            .attempt = batch->crew->attempt, .has_rank = true, .rank = session->rank};
        emit_log_about(core, LOG_WARNING, &session->job, worker, "%s", note.text);
        session_warn(core, session, note.text);
        session->warned_of_strays = true;
    }
}

void batch_write(struct core *core, struct crew *crew, const Pb__Write *write)
{
    struct batch *batch = open_batch(crew, write->key);
    struct deposit *deposit = &batch->deposit;
    if (deposit->commit)
        return;
    *deposit = (struct deposit){.job = &crew->job,
                                .commit = message_copy(write->commit),
                                .strict = write->strict,
                                .moved = &crew->moved,
                                .images_freed = images_freed,
                                .done = deposited};
    if (batch->offer_count == 0)
        error_set(&deposit->error, ERROR_UNAVAILABLE, "what was handed over is gone");

    for (size_t i = 0; i < batch->offer_count; i++) {
        const struct offer *offer = &batch->offers[i];
        deposit_add(deposit, CHIEF_PART, &offer->main);
        deposit_add(deposit, part_of_shard(offer->session->rank), &offer->shard);
        if (write->chief_files)
            warn_of_stray_file(core, batch, offer, write->chief_files);
    }
    deposit_begin(core, deposit);
}

static void discard(struct core *core, struct batch *batch)
{
    Pb__Checkpoint *checkpoint = batch->deposit.commit->checkpoint;
    struct checkpoint_ref ref = checkpoint_ref_of(checkpoint);
    if (!hold_defers_removal(core, &batch->crew->job, ref))
        start_chore(core, batch, TASK_REMOVE_CHECKPOINT)->ref = ref;
    for (size_t i = 0; i < batch->deposit.copiers.count; i++)
        emit_to_peer(core, batch->deposit.copiers.items[i], &batch->crew->job, 0,
                     PEER(DISCARD, discard, checkpoint));
}

static void pruned(struct core *core, void *owner, const struct error *patrol_error)
{
    (void)patrol_error;
    struct batch *batch = owner;
    batch->chores--;
    advance(core, batch);
}

static void tidy(struct core *core, struct batch *batch)
{
    const Pb__Settle *settle = batch->settle;
    batch->tidied = true;
    free_slots(batch);
    if (settle->commit)
        return;
    if (batch->deposit.parts.count && !settle->in_doubt)
        discard(core, batch);
    for (size_t i = 0; i < batch->offer_count; i++) {
        remove_source(core, batch, &batch->offers[i].main);
        remove_source(core, batch, &batch->offers[i].shard);
    }
}

static void tell_workers(struct core *core, struct batch *batch)
{
    batch->told = true;
    for (size_t i = 0; i < batch->offer_count; i++) {
        const struct offer *offer = &batch->offers[i];
        Pb__SaveResult settled =
            MESSAGE(save_result, .has_ticket = true, .ticket = offer->ticket,
                    .commit = batch->settle->commit, .failure = batch->settle->failure);
        if (batch->settle->warning && offer->session->rank == 0)
            session_warn(core, offer->session, batch->settle->warning);
        session_send(core, offer->session, REPLY(SAVE_RESULT, save_result, &settled));
        offer->session->unsettled--;
    }
}

static void advance(struct core *core, struct batch *batch)
{
    if (!batch->settle)
        return;
    batch->deposit.abandoned = true;
    bool writing = deposit_is_busy(&batch->deposit);
    if (!batch->tidied && !writing)
        tidy(core, batch);

    bool idle = !writing && batch->chores == 0;
    /* A time-out may mean that the disk is stuck, and then tidying would be too. */
    const Pb__Error *failure = batch->settle->failure;
    bool urgent = failure && failure->code == ERROR_TIMEOUT;
    if (!batch->told && (idle || urgent))
        tell_workers(core, batch);
    if (idle)
        free_batch(core, batch);
}

static void tell_onlookers(struct core *core, struct crew *crew, Pb__Commit *commit)
{
    Pb__SaveResult settled = MESSAGE(save_result, .commit = commit);
    list_each (struct session, session, &crew->sessions, in_crew)
        if (session->rank != 0)
            session_send(core, session, REPLY(SAVE_RESULT, save_result, &settled));
}

void batch_settle(struct core *core, struct crew *crew, const Pb__Settle *settle)
{
    if (settle->commit && settle->key->alone)
        tell_onlookers(core, crew, settle->commit);
    struct batch *batch = open_batch(crew, settle->key);
    batch->settle = message_copy(settle);
    /* The mark that came just before is being acted on. */
    if (settle->commit) {
        batch->chores++;
        shelf_await(core, &crew->job, &crew->moved, pruned, batch);
    } else {
        advance(core, batch);
    }
}

void batches_abandon(struct core *core, struct crew *crew, const struct error *why)
{
    list_each (struct batch, batch, &crew->batches, in_crew) {
        if (batch->settle)
            continue;
        struct error error;
        error_set(&error, why->code, "a save %s: %s",
                  batch->voted ? "could not be confirmed" : "failed", why->text);
        batch->settle = message_copy(&(Pb__Settle)MESSAGE(
            settle, .key = &batch->key, .failure = WIRE_ERROR(&error), .in_doubt = batch->voted));
        advance(core, batch);
    }
}

bool batches_are_in_flight(const struct core *core, uint32_t uid)
{
    list_each (struct crew, crew, &core->crews, in_core)
        if (crew->job.uid == uid && !list_is_empty(&crew->batches))
            return true;
    return false;
}

static uint64_t taken_bytes(const struct source *source)
{
    return source->taken.text[0] ? source->bytes : 0;
}

uint64_t batches_taken_bytes(const struct core *core, uint32_t uid)
{
    uint64_t bytes = 0;
    list_each (struct crew, crew, &core->crews, in_core)
        list_each (struct batch, batch, &crew->batches, in_crew)
            for (size_t i = 0; crew->job.uid == uid && i < batch->offer_count; i++)
                bytes += taken_bytes(&batch->offers[i].main) + taken_bytes(&batch->offers[i].shard);
    return bytes;
}
