/*
 * On Write, each part is stored by a task of its own, and the node votes when all have finished.
 * On Settle, the node tidies up and only then tells its workers, so that a worker whose wait() has
 * returned finds no temp directory, no pruned checkpoint and no space taken by a failed one.
 */
#include "daemon/core/node/batch.h"

#include <inttypes.h>
#include <string.h>

#include "daemon/core/checksum.h"
#include "daemon/core/node/hold.h"
#include "daemon/core/node/sweep.h"

struct batch {
    struct list in_crew;
    struct crew *crew;
    Pb__SaveKey key;
    struct offer *offers;
    size_t offer_count;
    unsigned writes, chores; /* tasks in flight */

    Pb__Checkpoint *checkpoint; /* from Write on */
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
    message_free(batch->checkpoint);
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

static void vote(struct core *core, struct batch *batch)
{
    free_slots(batch);
    if (batch->write_error.code)
        error_set(&batch->write_error, batch->write_error.code, "on node %s, %s",
                  core->settings.node_name, batch->write_error.text);
    numbers_sort(&batch->parts);
    Pb__Vote vote = MESSAGE(vote, .id = batch->checkpoint->id, .bytes = batch->bytes,
                            .n_parts = batch->parts.count, .parts = batch->parts.items,
                            .failure = WIRE_ERROR(&batch->write_error));
    crew_send(core, batch->crew, PEER(VOTE, vote, &vote));
}

static void part_written(struct core *core, struct task *task)
{
    struct batch *batch = task->owner;
    if (task->error.code && !batch->write_error.code)
        batch->write_error = task->error;
    batch->bytes += task->part.bytes;
    if (--batch->writes == 0)
        vote(core, batch);
    advance(core, batch);
}

static void write_part(struct core *core, struct batch *batch, uint32_t number,
                       const struct source *source)
{
    if (!source->taken.text[0] && !source->image)
        return;
    struct task *task = emit_task(core, TASK_WRITE_PART, &batch->crew->job, part_written, batch);
    task->moved = &batch->crew->moved;
    task->part.checkpoint = batch->checkpoint;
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
    if (batch->checkpoint)
        return;
    batch->checkpoint = message_copy(write->checkpoint);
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
        vote(core, batch);
}

static void remove_checkpoint(struct core *core, struct batch *batch, struct checkpoint_ref ref)
{
    if (!hold_defers_removal(core, &batch->crew->job, ref))
        start_chore(core, batch, TASK_REMOVE_CHECKPOINT)->ref = ref;
}

static void tidy(struct core *core, struct batch *batch)
{
    const Pb__Settle *settle = batch->settle;
    batch->tidied = true;
    free_slots(batch);

    if (batch->parts.count && settle->commit)
        start_chore(core, batch, TASK_MARK_COMMITTED)->ref = checkpoint_ref_of(batch->checkpoint);
    else if (batch->parts.count && !settle->in_doubt)
        remove_checkpoint(core, batch, checkpoint_ref_of(batch->checkpoint));

    for (size_t i = 0; i < batch->offer_count && !settle->commit; i++) {
        remove_source(core, batch, &batch->offers[i].main);
        remove_source(core, batch, &batch->offers[i].shard);
    }
    for (size_t i = 0; i < settle->n_pruned; i++)
        remove_checkpoint(
            core, batch,
            (struct checkpoint_ref){settle->pruned[i]->id, settle->pruned[i]->attempt});
    if (settle->sweep)
        sweep_job(core, &batch->crew->job, NULL, NULL);
}

static void tell_workers(struct core *core, struct batch *batch)
{
    batch->told = true;
    for (size_t i = 0; i < batch->offer_count; i++) {
        const struct offer *offer = &batch->offers[i];
        Pb__Settled settled =
            MESSAGE(settled, .has_ticket = true, .ticket = offer->ticket,
                    .commit = batch->settle->commit, .failure = batch->settle->failure);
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
    bool urgent = batch->settle->failure && batch->settle->failure->code == ERROR_TIMEOUT;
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
    advance(core, batch);
}
