/*
 * The reply waits until the directories have been taken: only then is it certain that nothing the
 * worker does can change them. A hand-over that fails still counts as that rank's turn, so that the
 * other ranks hear of it and stay in step.
 */
#include "daemon/core/worker/handover.h"

#include <stdlib.h>

#include "common/error.h"
#include "daemon/base/memory.h"
#include "daemon/core/replica/account.h"
#include "daemon/core/replica/persist.h"
#include "daemon/core/replica/room.h"
#include "daemon/core/replica/slot.h"
#include "daemon/core/state/state.h"
#include "daemon/core/worker/lifecycle.h"
#include "daemon/core/worker/local_group.h"
#include "daemon/core/worker/local_save.h"
#include "daemon/core/worker/session.h"
#include "daemon/model/disk_limits.h"
#include "daemon/model/layout.h"
#include "daemon/model/message.h"
#include "daemon/model/task.h"
#include "proto/protocol.h"

static Pb__SaveKey next_key(const struct session *session)
{
    bool alone = session->request->hand_over->alone;
    return (Pb__SaveKey)MESSAGE(save_key, .alone = alone,
                                .number = alone ? session->next_lone_save : session->next_save);
}

/* The caller frees it. */
static Pb__Offer *describe_offer(const struct session *session, Pb__FileNames *chief_files,
                                 bool has_shard, const struct error *failure)
{
    const Pb__HandOver *save = session->request->hand_over;
    Pb__SaveKey key = next_key(session);
    Pb__Offer offer =
        MESSAGE(offer, .rank = session->rank, .key = &key, .position = save->position,
                .n_metrics = session->rank == 0 ? save->n_metrics : 0, .metrics = save->metrics,
                .snapshot = save->snapshot, .chief_files = chief_files, .has_shard = has_shard,
                .failure = WIRE_ERROR(failure), .series = save->series,
                .policy = session->rank == 0 ? save->policy : NULL, .has_stage = save->has_stage,
                .stage = save->stage, .n_identity = session->rank == 0 ? save->n_identity : 0,
                .identity = save->identity, .has_steps = save->has_steps, .steps = save->steps,
                .has_label = save->has_label, .label = save->label, .stall_ms = save->stall_ms,
                .staged = save->staged && !failure && !save->has_main_dir && !save->has_shard_dir);
    return message_copy(&offer);
}

static void count_turn(struct core *core, struct session *session)
{
    ++*(next_key(session).alone ? &session->next_lone_save : &session->next_save);
    session_handed_over(core, session);
}

struct refusal {
    struct session *session;
    struct error error;
};

static void refused(struct core *core, struct task *task)
{
    struct refusal *refusal = task->owner;
    task_log_failure(core, task);
    session_finish(core, refusal->session, &refusal->error);
    session_unref(core, refusal->session);
    free(refusal);
}

static void refuse(struct core *core, struct session *session, const struct error *error)
{
    if (error->code == ERROR_NO_SPACE)
        room_make_all(core, &session->job, NULL, NULL);
    struct refusal *refusal = memory_new(struct refusal);
    *refusal = (struct refusal){.session = session_ref(session), .error = *error};
    struct task *task = emit_task(core, TASK_REMOVE_TEMP, &session->job, refused, refusal);
    task->prefix = layout_work_dir(session->token.text, session->last_ticket, "");
    Pb__Offer *offer = describe_offer(session, NULL, false, error);
    if (session->group)
        local_group_send(core, session->group, PEER(OFFER, offer, offer));
    message_free(offer);
    count_turn(core, session);
}

/* Whether another such save would pass the reserve before the earlier ones have pruned anything. */
static bool would_outrun_disk(const struct core *core, const struct session *session,
                              const struct offer *offer)
{
    struct disk_limits limits = accounts_disk_limits(core);
    uint64_t bytes = offer->slot ? 0 : offer->main.bytes + offer->shard.bytes;
    return bytes && session->saves_in_flight > 1 && session->state == SESSION_WORKING &&
           !disk_limits_check_reserve(&limits, core->disk, bytes, &(struct error){0});
}

static void accept_offer(struct core *core, struct session *session, struct offer *offer,
                         Pb__FileNames *chief_files)
{
    bool has_shard = offer->shard.snapshot || (offer->shard.taken.text[0] && !offer->shard.discard);
    offer->session = session;
    offer->ticket = session->last_ticket;
    offer->message = describe_offer(session, chief_files, has_shard, NULL);
    local_save_add(core, session->group ? session->group : session->group_at_take, offer);
    count_turn(core, session);
    session->is_held_back = would_outrun_disk(core, session, offer);
    if (!session->is_held_back)
        session_finish(core, session, NULL);
}

static void accept_slot(struct core *core, struct session *session)
{
    const Pb__SlotContents *contents = session->request->hand_over->slot;
    struct offer offer = {0};
    if (contents) {
        offer.slot = slot_ref(session->slots[contents->index]);
        offer.slot->busy = true;
        slot_forget_parts(offer.slot);
        offer.may_stay_resident = session->request->hand_over->may_stay_resident;
        uint8_t *memory = offer.slot->memory;
        if (session->rank == 0)
            offer.main = (struct source){.snapshot = memory, .bytes = contents->main_bytes};
        if (contents->shard_bytes)
            offer.shard = (struct source){.snapshot = memory + contents->shard_offset,
                                          .bytes = contents->shard_bytes};
    }
    accept_offer(core, session, &offer, NULL);
}

static void accept_directories(struct core *core, struct session *session, struct taken_dir *main,
                               const struct taken_dir *shard)
{
    struct offer offer = {
        .main = {.taken = main->name, .discard = main->discard, .bytes = main->disk_bytes},
        .shard = {.taken = shard->name, .discard = shard->empty, .bytes = shard->disk_bytes},
    };
    if (main->discard) {
        offer.discarded_files = main->files;
        main->files = (struct names){0};
        accept_offer(core, session, &offer, NULL);
        return;
    }

    struct numbers hashes = {0};
    for (size_t i = 0; i < main->files.count; i++)
        numbers_add(&hashes, local_save_hash_file_name(main->files.items[i]));
    numbers_sort(&hashes);
    Pb__FileNames files = MESSAGE(file_names, .n_hashes = hashes.count, .hashes = hashes.items);
    accept_offer(core, session, &offer, hashes.count < TAKE_LISTED_FILES ? &files : NULL);
    numbers_clear(&hashes);
}

static void taken(struct core *core, struct task *task)
{
    struct session *session = task->owner;
    struct local_group *group = session->group_at_take;
    if (!task->error.code && task->take.space.total_bytes)
        core->disk = task->take.space;
    if (task->error.code)
        refuse(core, session, &task->error);
    else
        accept_directories(core, session, &task->take.main, &task->take.shard);
    local_group_unref(core, group);
    session_unref(core, session);
}

static void take_directories(struct core *core, struct session *session)
{
    const Pb__HandOver *save = session->request->hand_over;
    struct task *task = emit_task(core, TASK_TAKE, &session->job, taken, session_ref(session));
    session->group_at_take = local_group_ref(session->group);
    task->progressed = &session->progressed;
    task->limits = accounts_disk_limits(core);
    if (task->limits.quota_bytes)
        task->take.waiting_bytes = local_saves_taken_bytes(core, session->uid);
    task->take.main.discard = session->rank != 0;
    if (save->has_main_dir)
        task->take.main.name = layout_work_dir(session->token.text, save->ticket, MAIN_DIR_SUFFIX);
    if (save->has_shard_dir)
        task->take.shard.name =
            layout_work_dir(session->token.text, save->ticket, SHARD_DIR_SUFFIX);
}

static bool may_save(const struct session *session, struct error *error)
{

    if (!session->group) {
        *error = session->search.error;
        return false;
    }
    Pb__SaveKey key = next_key(session);
    const Pb__Error *failure = session->request->hand_over->failure;
    message_to_error(failure ? failure : local_group_refusal(session->group, &key), error);
    return !error->code;
}

void handover_begin(struct core *core, struct session *session)
{
    const Pb__HandOver *save = session->request->hand_over;
    session->last_ticket = save->ticket;
    session->handing_over = true;

    struct error error;
    if (!may_save(session, &error)) {
        refuse(core, session, &error);
        return;
    }
    session_leases_release_all(core, session, save->series);
    if (save->has_main_dir || save->has_shard_dir)
        take_directories(core, session);
    else
        accept_slot(core, session);
}
