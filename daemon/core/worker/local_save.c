/*
 * On Write, the parts are persisted, and the node votes.
 * On SaveEnd, the node cleans up and only then tells its workers, so that a worker whose wait() has
 * returned finds no temp directory, no pruned checkpoint and no space taken by a failed one.
 */
#include "daemon/core/worker/local_save.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <syslog.h>

#include "common/checksum.h"
#include "common/error.h"
#include "daemon/base/list.h"
#include "daemon/base/memory.h"
#include "daemon/core/replica/lease.h"
#include "daemon/core/replica/local_job.h"
#include "daemon/core/replica/persist.h"
#include "daemon/core/replica/resident.h"
#include "daemon/core/replica/slot.h"
#include "daemon/core/state/state.h"
#include "daemon/core/worker/local_group.h"
#include "daemon/core/worker/session.h"
#include "daemon/model/copies.h"
#include "daemon/model/event.h"
#include "daemon/model/job_table.h"
#include "daemon/model/layout.h"
#include "daemon/model/message.h"
#include "daemon/model/task.h"
#include "proto/protocol.h"

struct local_save {
    struct list in_group;
    struct local_group *group;
    Pb__SaveKey key;
    struct offer *offers;
    size_t offer_count;
    unsigned cleanups; /* in flight */

    struct persist persist; /* from Write on */
    bool voted;

    Pb__SaveEnd *save_end;
    bool cleaned_up, told;
};

static void advance(struct core *core, struct local_save *save);

uint32_t local_save_hash_file_name(const char *path)
{
    return (uint32_t)XXH3_64bits(path, strlen(path));
}

/* A rank that is late for a save that has failed gets a local save, and a SaveEnd, of its own. */
static struct local_save *open_local_save(struct local_group *group, const Pb__SaveKey *key)
{
    list_each (struct local_save, save, &group->saves, in_group)
        if (!save->save_end && save_key_equal(&save->key, key))
            return save;

    struct local_save *save = memory_new(struct local_save);
    save->group = local_group_ref(group);
    save->key = (Pb__SaveKey)MESSAGE(save_key, .number = key->number, .alone = key->alone);
    list_append(&group->saves, &save->in_group);
    return save;
}

static void free_local_save(struct core *core, struct local_save *save)
{
    for (size_t i = 0; i < save->offer_count; i++) {
        names_clear(&save->offers[i].discarded_files);
        message_free(save->offers[i].message);
        session_unref(core, save->offers[i].session);
    }
    list_remove(&save->in_group);
    local_group_unref(core, save->group);
    free(save->offers);
    persist_clear(&save->persist);
    message_free(save->save_end);
    free(save);
}

static void cleanup_done(struct core *core, struct task *task)
{
    struct local_save *save = task->owner;
    task_log_failure(core, task);
    save->cleanups--;
    advance(core, save);
}

static struct task *start_cleanup(struct core *core, struct local_save *save, enum task_kind kind)
{
    struct task *task = emit_task(core, kind, &save->group->job, cleanup_done, save);
    task->progressed = &save->group->progressed;
    save->cleanups++;
    return task;
}

static void remove_source(struct core *core, struct local_save *save, struct source *source)
{
    if (source->taken.text[0])
        start_cleanup(core, save, TASK_REMOVE_TEMP)->prefix = source->taken;
    *source = (struct source){0};
}

static void place_offer(struct core *core, struct local_group *group, const struct offer *offer)
{
    struct local_save *save = open_local_save(group, offer->message->key);
    array_append(save->offers, save->offer_count, *offer);
    struct offer *added = &save->offers[save->offer_count - 1];
    if (added->main.discard)
        remove_source(core, save, &added->main);
    if (added->shard.discard)
        remove_source(core, save, &added->shard);
    local_group_send(core, group, PEER(OFFER, offer, offer->message));
}

void local_save_add(struct core *core, struct local_group *group, struct offer *offer)
{
    session_ref(offer->session)->saves_in_flight++;
    offer->is_staged = offer->message->staged;
    offer->session->staged_saves += offer->is_staged;
    place_offer(core, group, offer);
}

/* Its worker may be waiting for a slot, to see what becomes of this one. */
static void unstage(struct core *core, struct offer *offer)
{
    core->due.request_retry |= offer->is_staged && offer->session->waiting;
    offer->session->staged_saves -= offer->is_staged;
    offer->is_staged = false;
}

static struct offer *find_offer(const struct local_save *save, const struct session *session)
{
    for (size_t i = 0; i < save->offer_count; i++)
        if (save->offers[i].session == session)
            return &save->offers[i];
    return NULL;
}

/* Also in a group that has lost its coordinator, since the next one gets those offers. */
void local_saves_flush(struct core *core, struct session *session, uint64_t ticket)
{
    if (!session->staged_saves)
        return;
    const struct list *groups = job_table_find(&core->groups_by_job, &session->job);
    list_each (struct local_group, group, groups, in_job) {
        list_each (struct local_save, save, &group->saves, in_group) {
            struct offer *offer = find_offer(save, session);
            if (!offer || !offer->is_staged || offer->ticket > ticket)
                continue;
            unstage(core, offer);
            offer->message->awaited = true;
            local_group_send(core, group, PEER(FLUSH, flush, &save->key));
        }
    }
}

static bool has_newer_offer(const struct local_group *group, const struct offer *offer)
{
    list_each (struct local_save, save, &group->saves, in_group) {
        const struct offer *other = find_offer(save, offer->session);
        if (other && other->ticket > offer->ticket && !save->save_end &&
            strcmp(other->message->series, offer->message->series) == 0)
            return true;
    }
    return false;
}

bool local_saves_will_free_slot(const struct session *session)
{
    if (!session->staged_saves || !session->group)
        return false;
    list_each (struct local_save, save, &session->group->saves, in_group) {
        const struct offer *offer = find_offer(save, session);
        if (offer && offer->is_staged && offer->slot && has_newer_offer(session->group, offer))
            return true;
    }
    return false;
}

static void free_slots(struct core *core, struct local_save *save)
{
    for (size_t i = 0; i < save->offer_count; i++) {
        unstage(core, &save->offers[i]);
        if (save->offers[i].slot)
            save->offers[i].slot->busy = false;
        resident_unref_slot(core, save->offers[i].slot);
        save->offers[i].slot = NULL;
    }
}

static void snapshots_freed(struct core *core, struct persist *persist)
{
    free_slots(core, container_of(persist, struct local_save, persist));
}

static void vote(struct core *core, struct local_save *save)
{
    const struct persist *persist = &save->persist;
    Pb__CommitRecord placed;
    copies_put_in(&persist->copies, &placed);
    Pb__Vote vote = MESSAGE(vote, .id = persist->commit->checkpoint->id, .bytes = persist->bytes,
                            .n_holdings = placed.n_holdings, .holdings = placed.holdings,
                            .failure = WIRE_ERROR(&persist->error),
                            .shortfall = WIRE_ERROR(&persist->shortfall));
    local_group_send(core, save->group, PEER(VOTE, vote, &vote));
    save->voted = !vote.failure;
    messages_free(placed.holdings, placed.n_holdings);
}

static void persisted(struct core *core, struct persist *persist)
{
    struct local_save *save = container_of(persist, struct local_save, persist);
    if (save->save_end)
        advance(core, save);
    else
        vote(core, save);
}

static void warn_of_stray_file(struct core *core, const struct local_save *save,
                               const struct offer *offer, const Pb__FileNames *chief_files)
{
    struct session *session = offer->session;
    for (size_t i = 0; i < offer->discarded_files.count && !session->warned_of_strays; i++) {
        const char *path = offer->discarded_files.items[i];
        if (numbers_sorted_contain(chief_files->hashes, chief_files->n_hashes,
                                   local_save_hash_file_name(path)))
            continue;
        struct error note;
        error_set(&note, ERROR_NONE,
                  "rank %" PRIu32 " wrote \"%s\" and the chief did not, so it was not kept; "
                  "state that belongs to one rank goes in its shard",
                  session->rank, path);
        struct subject worker = {
            .attempt = save->group->attempt, .has_rank = true, .rank = session->rank};
        emit_log_about(core, LOG_WARNING, &session->job, worker, "%s", note.text);
        session_warn(core, session, note.text);
        session->warned_of_strays = true;
    }
}

static void note_contents(const struct offer *offer, const Pb__CommitRecord *commit)
{
    slot_add_part(offer->slot, commit, CHIEF_PART, offer->main.snapshot, offer->main.bytes);
    slot_add_part(offer->slot, commit, part_of_shard(offer->session->rank), offer->shard.snapshot,
                  offer->shard.bytes);
}

void local_save_write(struct core *core, struct local_group *group, const Pb__Write *write)
{
    struct local_save *save = open_local_save(group, write->key);
    struct persist *persist = &save->persist;
    if (persist->commit)
        return;
    *persist = (struct persist){.job = &group->job,
                                .commit = message_copy(write->commit),
                                .strict = write->strict,
                                .progressed = &group->progressed,
                                .snapshots_freed = snapshots_freed,
                                .done = persisted};
    if (save->offer_count == 0)
        error_set(&persist->error, ERROR_UNAVAILABLE, "what was handed over is gone");

    for (size_t i = 0; i < save->offer_count; i++) {
        struct offer *offer = &save->offers[i];
        unstage(core, offer);
        if (offer->may_stay_resident)
            note_contents(offer, write->commit);
        persist_add(persist, CHIEF_PART, &offer->main);
        persist_add(persist, part_of_shard(offer->session->rank), &offer->shard);
        if (write->chief_files)
            warn_of_stray_file(core, save, offer, write->chief_files);
    }
    persist_begin(core, persist);
}

static void discard(struct core *core, struct local_save *save)
{
    Pb__Checkpoint *checkpoint = save->persist.commit->checkpoint;
    struct checkpoint_ref ref = checkpoint_ref_of(checkpoint);
    if (!lease_defers_removal(core, &save->group->job, ref))
        start_cleanup(core, save, TASK_REMOVE_CHECKPOINT)->ref = ref;
    for (size_t i = 0; i < save->persist.copiers.count; i++)
        emit_to_peer(core, save->persist.copiers.items[i], &save->group->job, 0,
                     PEER(DISCARD, discard, checkpoint));
}

static void pruned(struct core *core, void *owner, const struct error *reconcile_error)
{
    (void)reconcile_error;
    struct local_save *save = owner;
    save->cleanups--;
    advance(core, save);
}

static void clean_up(struct core *core, struct local_save *save)
{
    const Pb__SaveEnd *save_end = save->save_end;
    save->cleaned_up = true;
    free_slots(core, save);
    if (save_end->commit)
        return;
    if (save->persist.parts.count && !save_end->in_doubt)
        discard(core, save);
    for (size_t i = 0; i < save->offer_count; i++) {
        remove_source(core, save, &save->offers[i].main);
        remove_source(core, save, &save->offers[i].shard);
    }
}

static void tell_workers(struct core *core, struct local_save *save)
{
    save->told = true;
    for (size_t i = 0; i < save->offer_count; i++) {
        const struct offer *offer = &save->offers[i];
        Pb__SaveResult result =
            MESSAGE(save_result, .has_ticket = true, .ticket = offer->ticket,
                    .commit = save->save_end->commit, .failure = save->save_end->failure);
        if (result.commit && strcmp(result.commit->series, BACKUP_SERIES) == 0)
            offer->session->backup =
                (struct checkpoint_ref){.id = result.commit->id, .attempt = save->group->attempt};
        if (save->save_end->warning && offer->session->rank == 0)
            session_warn(core, offer->session, save->save_end->warning);
        session_send(core, offer->session, REPLY(SAVE_RESULT, save_result, &result));
        if (--offer->session->saves_in_flight == 0 && offer->session->is_held_back) {
            offer->session->is_held_back = false;
            session_finish(core, offer->session, NULL);
        }
    }
}

static void advance(struct core *core, struct local_save *save)
{
    if (!save->save_end)
        return;
    save->persist.abandoned = true;
    bool writing = persist_is_busy(&save->persist);
    if (!save->cleaned_up && !writing)
        clean_up(core, save);

    bool idle = !writing && save->cleanups == 0;
    /* A time-out may mean that the disk is stuck, and then cleaning up would be too. */
    const Pb__Error *failure = save->save_end->failure;
    bool urgent = failure && failure->code == ERROR_TIMEOUT;
    if (!save->told && (idle || urgent))
        tell_workers(core, save);
    if (idle)
        free_local_save(core, save);
}

static void tell_other_ranks(struct core *core, struct local_group *group, Pb__Commit *commit)
{
    Pb__SaveResult result = MESSAGE(save_result, .commit = commit);
    list_each (struct session, session, &group->sessions, in_group)
        if (session->rank != 0)
            session_send(core, session, REPLY(SAVE_RESULT, save_result, &result));
}

void local_save_end(struct core *core, struct local_group *group, const Pb__SaveEnd *save_end)
{
    if (save_end->commit && save_end->key->alone)
        tell_other_ranks(core, group, save_end->commit);
    struct local_save *save = open_local_save(group, save_end->key);
    save->save_end = message_copy(save_end);
    /* The index that came just before is being acted on. */
    if (save_end->commit) {
        save->cleanups++;
        local_job_await(core, &group->job, &group->progressed, pruned, save);
    } else {
        advance(core, save);
    }
}

static void abandon(struct core *core, struct local_save *save, const struct error *why)
{
    struct error error;
    error_set(&error, why->code, "a save %s: %s", save->voted ? "could not be confirmed" : "failed",
              why->text);
    save->save_end = message_copy(&(Pb__SaveEnd)MESSAGE(
        save_end, .key = &save->key, .failure = WIRE_ERROR(&error), .in_doubt = save->voted));
    advance(core, save);
}

void local_saves_abandon(struct core *core, struct local_group *group, const struct error *why,
                         bool all)
{
    list_each (struct local_save, save, &group->saves, in_group)
        if (!save->save_end && (all || save->persist.commit))
            abandon(core, save, why);
}

static void offer_again(struct core *core, struct local_save *save, struct session *session)
{
    struct offer *offer = find_offer(save, session);
    if (offer) {
        place_offer(core, session->group, offer);
        *offer = save->offers[--save->offer_count];
    }
    if (save->offer_count == 0)
        abandon(core, save, &session->search.error);
}

void local_saves_offer_again(struct core *core, struct session *session)
{
    const struct list *groups = job_table_find(&core->groups_by_job, &session->job);
    list_each (struct local_group, group, groups, in_job) {
        local_group_ref(group);
        list_each (struct local_save, save, &group->saves, in_group)
            if (group->lost && !save->save_end)
                offer_again(core, save, session);
        local_group_unref(core, group);
    }
}

bool local_saves_are_in_flight(const struct core *core, uint32_t uid)
{
    list_each (struct local_group, group, &core->groups, in_core)
        if (group->job.uid == uid && !list_is_empty(&group->saves))
            return true;
    return false;
}

static uint64_t taken_bytes(const struct source *source)
{
    return source->taken.text[0] ? source->bytes : 0;
}

uint64_t local_saves_taken_bytes(const struct core *core, uint32_t uid)
{
    uint64_t bytes = 0;
    list_each (struct local_group, group, &core->groups, in_core)
        list_each (struct local_save, save, &group->saves, in_group)
            for (size_t i = 0; group->job.uid == uid && i < save->offer_count; i++)
                bytes += taken_bytes(&save->offers[i].main) + taken_bytes(&save->offers[i].shard);
    return bytes;
}
