/*
 * On Write, each part is stored by a task of its own. Other nodes then fetch their copies, and the
 * node votes.
 * On Settle, the node tidies up and only then tells its workers, so that a worker whose wait() has
 * returned finds no temp directory, no pruned checkpoint and no space taken by a failed one.
 */
#include "daemon/core/node/batch.h"

#include <inttypes.h>
#include <string.h>

#include "daemon/core/checksum.h"
#include "daemon/core/cluster/spread.h"
#include "daemon/core/node/hold.h"
#include "daemon/core/node/shelf.h"
#include "proto/scope.h"

struct batch {
    struct list in_crew;
    struct crew *crew;
    Pb__SaveKey key;
    struct offer *offers;
    size_t offer_count;
    unsigned writes, chores; /* in flight; the making of copies counts as a write */

    Pb__CommitRecord *commit; /* from Write on */
    bool strict, voted;
    struct nodes copiers;
    struct numbers parts;
    uint64_t bytes;
    struct error write_error;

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
    numbers_clear(&batch->parts);
    nodes_clear(&batch->copiers);
    message_free(batch->commit);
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

static void vote(struct core *core, struct batch *batch, const struct copies *copies,
                 const struct error *shortfall)
{
    free_slots(batch);
    if (batch->write_error.code)
        error_set(&batch->write_error, batch->write_error.code, "on node %s, %s",
                  core->settings.node_name, batch->write_error.text);
    Pb__CommitRecord placed;
    copies_put_in(copies, &placed);
    Pb__Vote vote =
        MESSAGE(vote, .id = batch->commit->checkpoint->id, .bytes = batch->bytes,
                .n_holdings = placed.n_holdings, .holdings = placed.holdings,
                .failure = WIRE_ERROR(&batch->write_error), .shortfall = WIRE_ERROR(shortfall));
    crew_send(core, batch->crew, PEER(VOTE, vote, &vote));
    batch->voted = !vote.failure;
    messages_free(placed.holdings, placed.n_holdings);
}

static void copies_made(struct core *core, void *owner, const struct spread_result *result)
{
    struct batch *batch = owner;
    for (size_t i = 0; i < result->asked.count; i++)
        nodes_add(&batch->copiers, result->asked.items[i]);
    if (batch->strict)
        batch->write_error = result->shortfall;
    SCOPED(copies_clear)
    struct copies copies = spread_drop_spares(core, &result->copies, batch->commit->copies);
    vote(core, batch, &copies, &result->shortfall);
    batch->writes--;
    advance(core, batch);
}

static void make_copies(struct core *core, struct batch *batch)
{
    free_slots(batch);
    numbers_sort(&batch->parts);
    Pb__Holding own = MESSAGE(holding, .node = core->settings.node, .n_parts = batch->parts.count,
                              .parts = batch->parts.items);
    Pb__CommitRecord so_far = *batch->commit;
    so_far.holdings = &(Pb__Holding *){&own};
    so_far.n_holdings = 1;
    batch->writes++;
    spread_begin(core, &batch->crew->job, &so_far, &batch->parts, &batch->crew->moved, copies_made,
                 batch);
}

static void part_written(struct core *core, struct task *task)
{
    struct batch *batch = task->owner;
    if (task->error.code && !batch->write_error.code)
        batch->write_error = task->error;
    shelf_open(core, &task->job);
    batch->bytes += task->part.bytes;
    if (--batch->writes > 0)
        return;
    if (!batch->write_error.code && !batch->settle) {
        make_copies(core, batch);
        return;
    }
    if (!batch->settle)
        vote(core, batch, &(struct copies){0}, NULL);
    advance(core, batch);
}

static void write_part(struct core *core, struct batch *batch, uint32_t number,
                       const struct source *source)
{
    if (!source->taken.text[0] && !source->image)
        return;
    struct task *task = emit_task(core, TASK_WRITE_PART, &batch->crew->job, part_written, batch);
    task->moved = &batch->crew->moved;
    task->part.commit = batch->commit;
    task->part.number = number;
    task->part.taken = source->taken;
    task->part.image = source->image;
    task->part.bytes = source->bytes;
    numbers_add(&batch->parts, number);
    batch->writes++;
}

static void warn_of_stray_file(struct core *core, const struct offer *offer,
                               const Pb__FileNames *chief_files)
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
        emit_log(core, LOG_WARNING, &session->job, "%s", note.text);
        session_warn(core, session, note.text);
        session->warned_of_strays = true;
    }
}

void batch_write(struct core *core, struct crew *crew, const Pb__Write *write)
{
    struct batch *batch = open_batch(crew, write->key);
    if (batch->commit)
        return;
    batch->commit = message_copy(write->commit);
    batch->strict = write->strict;
    if (batch->offer_count == 0)
        error_set(&batch->write_error, ERROR_UNAVAILABLE, "what was handed over is gone");

    for (size_t i = 0; i < batch->offer_count; i++) {
        const struct offer *offer = &batch->offers[i];
        write_part(core, batch, CHIEF_PART, &offer->main);
        write_part(core, batch, part_of_shard(offer->session->rank), &offer->shard);
        if (write->chief_files)
            warn_of_stray_file(core, offer, write->chief_files);
    }
    if (batch->writes == 0)
        vote(core, batch, &(struct copies){0}, NULL);
}

static void discard(struct core *core, struct batch *batch)
{
    Pb__Checkpoint *checkpoint = batch->commit->checkpoint;
    struct checkpoint_ref ref = checkpoint_ref_of(checkpoint);
    if (!hold_defers_removal(core, &batch->crew->job, ref))
        start_chore(core, batch, TASK_REMOVE_CHECKPOINT)->ref = ref;
    for (size_t i = 0; i < batch->copiers.count; i++)
        emit_to_peer(core, batch->copiers.items[i], &batch->crew->job, 0,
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
    if (batch->parts.count && !settle->in_doubt)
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
        Pb__Settled settled =
            MESSAGE(settled, .has_ticket = true, .ticket = offer->ticket,
                    .commit = batch->settle->commit, .failure = batch->settle->failure);
        if (batch->settle->warning && offer->session->rank == 0)
            session_warn(core, offer->session, batch->settle->warning);
        session_send(core, offer->session, REPLY(SETTLED, settled, &settled));
        offer->session->unsettled--;
    }
}

static void advance(struct core *core, struct batch *batch)
{
    if (!batch->settle)
        return;
    if (!batch->tidied && batch->writes == 0)
        tidy(core, batch);

    bool idle = batch->writes == 0 && batch->chores == 0;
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
    Pb__Settled settled = MESSAGE(settled, .commit = commit);
    list_each (struct session, session, &crew->sessions, in_crew)
        if (session->rank != 0)
            session_send(core, session, REPLY(SETTLED, settled, &settled));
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
