/* Each function is followed by one above it, so the program reads from the bottom up. */
#include "tests/sim/program.h"

#include <string.h>

#include "tests/sim/agenda.h"
#include "tests/sim/answers.h"
#include "tests/sim/chance.h"
#include "tests/sim/slots.h"
#include "tests/sim/voter.h"

enum {
    IMAGE_BYTES = 100,
    WRITING_MS = 20,
    AWAIT_DECISION_MS = 50,
};

static void train(struct worker *worker);
static void restore(struct worker *worker);

static void exited(struct client *client, const Pb__Reply *reply)
{
    (void)reply;
    client_end(client);
}

static void report_exit(struct client *client, const Pb__Reply *reply)
{
    struct worker *worker = worker_of(client);
    struct launch *launch = worker->launch;
    if (failure_of(reply)) {
        client_end(client);
        return;
    }
    Pb__Exit exit = MESSAGE(exit, .job = launch->job_model->job.name, .launch = launch->token,
                            .rank = worker->rank, .world_size = launch->world_size);
    launch->clean_exits++;
    client_call(client, REQUEST(EXIT, exit, &exit), PB__REPLY__BODY_DONE, exited);
}

static void left(struct client *client, const Pb__Reply *reply)
{
    (void)reply;
    struct worker *worker = worker_of(client);
    worker->has_left = true;
    if (worker->has_finished && worker->launch->exits_cleanly) {
        worker->joined = false;
        client_hang_up(client);
        client_connect(client, report_exit);
    } else {
        client_end(client);
    }
}

static void leave(struct worker *worker)
{
    client_call(&worker->client, REQUEST(LEAVE, leave, EMPTY_MESSAGE), PB__REPLY__BODY_DONE, left);
}

static void deleted(struct client *client, const Pb__Reply *reply)
{
    struct worker *worker = worker_of(client);
    if (!failure_of(reply))
        answers_see_deleted(worker);
    if (worker_survives(worker, failure_of(reply)))
        leave(worker);
}

/* A rank that has not reported a failure yet brings it along, and then nothing may be deleted. */
static void delete_backup(struct worker *worker)
{
    Pb__Error failure = MESSAGE(error, .code = worker->error, .text = "a save has failed");
    Pb__DeleteBackup call =
        MESSAGE(delete_backup, .failure = worker->error && chance_one_in(2) ? &failure : NULL);
    worker->launch->deleters += !call.failure;
    client_call(&worker->client, REQUEST(DELETE_BACKUP, delete_backup, &call), PB__REPLY__BODY_DONE,
                deleted);
}

static void finished(struct client *client, const Pb__Reply *reply)
{
    struct worker *worker = worker_of(client);
    worker->has_finished = !failure_of(reply);
    if (worker_survives(worker, failure_of(reply)))
        leave(worker);
}

static void finish(struct worker *worker)
{
    worker->launch->finishers++;
    client_call(&worker->client, REQUEST(FINISH, finish, &(Pb__Finish)PB__FINISH__INIT),
                PB__REPLY__BODY_DONE, finished);
}

static void vouched(struct client *client, const Pb__Reply *reply)
{
    if (worker_survives(worker_of(client), failure_of(reply)))
        leave(worker_of(client));
}

static void settle(struct client *client, const Pb__Reply *notice)
{
    (void)notice;
    struct worker *worker = worker_of(client);
    if (!worker->is_waiting && !worker->launch->has_short_grace) {
        worker->is_waiting = true;
        worker_send_heartbeat(worker);
    }
    if (worker->launch->has_short_grace)
        client_end(client);
    else if (worker->unsettled)
        client_await_notice(client, settle);
    else if (worker->launch->deletes)
        worker_reconnect(worker, delete_backup);
    else if (worker->launch->finishes)
        worker_reconnect(worker, finish);
    else if (client->socket && !worker->daemon_is_stopping && chance_one_in(4))
        client_call(client, REQUEST(CHECK_FENCED, check_fenced, EMPTY_MESSAGE),
                    PB__REPLY__BODY_DONE, vouched);
    else
        leave(worker);
}

static void handed_over(struct client *client, const Pb__Reply *reply)
{
    struct worker *worker = worker_of(client);
    if (!failure_of(reply))
        worker->unsettled |= 1U << worker->step;
    worker->is_saving = worker->is_awaited = false;
    worker->resume.next_save += !worker->launch->steps[worker->step].alone;
    worker->step++;
    if (worker_survives(worker, failure_of(reply)))
        train(worker);
}

static bool has_shard(const struct worker *worker)
{
    return launch_has_part(worker->launch, part_of_shard(worker->rank));
}

/* The metrics tell the checks which save a commit claims to be. */
static void hand_over(struct worker *worker, Pb__SlotContents *slot)
{
    struct launch *launch = worker->launch;
    const struct step *step = &launch->steps[worker->step];
    Pb__Metric *metrics[] = {
        &(Pb__Metric)MESSAGE(metric, .name = "launch", .value = (double)launch->serial),
        &(Pb__Metric)MESSAGE(metric, .name = "step", .value = worker->step),
        &(Pb__Metric)MESSAGE(metric, .name = "loss", .value = step->loss),
    };
    Pb__Position position = MESSAGE(position, .epoch = worker->first_epoch + worker->step);
    Pb__Error spoilt = MESSAGE(error, .code = ERROR_UNAVAILABLE, .text = "epochd went away");
    Pb__HandOver save =
        MESSAGE(hand_over, .ticket = worker->step + 1, .position = &position, .n_metrics = 3,
                .metrics = metrics, .alone = step->alone, .snapshot = step->snapshot,
                .has_main_dir = !slot, .has_shard_dir = !slot && has_shard(worker), .slot = slot,
                .failure = worker->is_spoilt ? &spoilt : NULL, .series = (char *)step->series,
                .policy = launch_policy(launch, step->series),
                .has_staged = slot && launch_policy(launch, step->series)->flush_ms, .staged = true,
                .has_may_stay_resident = slot != NULL, .may_stay_resident = true);
    if (!worker->is_spoilt)
        worker->handed |= 1U << worker->step;
    client_call(&worker->client, REQUEST(HAND_OVER, hand_over, &save), PB__REPLY__BODY_DONE,
                handed_over);
}

static struct content content_of(const struct worker *worker, bool of_shard)
{
    uint32_t main_part = worker->rank == 0 ? CHIEF_PART : NO_PART;
    return (struct content){worker->launch, worker->step,
                            of_shard ? part_of_shard(worker->rank) : main_part};
}

static void hand_over_files(struct worker *worker)
{
    hand_over(worker, NULL);
}

/* The library removes what it makes after its daemon has gone, so then nothing is made here. */
static void write_files(struct worker *worker)
{
    struct disk *disk = worker->client.host->disk;
    const char *session = worker->session.text;
    if (client_is_served(&worker->client)) {
        disk_add_temp_dir(disk, layout_work_dir(session, worker->step + 1, MAIN_DIR_SUFFIX),
                          content_of(worker, false));
        if (has_shard(worker))
            disk_add_temp_dir(disk, layout_work_dir(session, worker->step + 1, SHARD_DIR_SUFFIX),
                              content_of(worker, true));
    }
    worker_go_on(worker, chance_between(0, WRITING_MS), hand_over_files);
}

static void slot_claimed(struct client *client, const Pb__Reply *reply)
{
    struct worker *worker = worker_of(client);
    if (failure_of(reply) || !reply->slot->has_index) {
        write_files(worker);
        return;
    }
    uint32_t index = reply->slot->index;
    if (client->attached_fd >= 0)
        worker->slots[index] = slots_memory(client->attached_fd);
    struct content main = content_of(worker, false);
    struct content shard = content_of(worker, true);
    memcpy(worker->slots[index], &main, sizeof main);
    memcpy(worker->slots[index] + SLOT_ALIGNMENT, &shard, sizeof shard);
    hand_over(worker, &(Pb__SlotContents)MESSAGE(
                          slot_contents, .index = index, .shard_offset = SLOT_ALIGNMENT,
                          .main_bytes = worker->rank == 0 ? IMAGE_BYTES : 0,
                          .shard_bytes = has_shard(worker) ? IMAGE_BYTES : 0));
}

static void save(struct worker *worker)
{
    answers_let_go(&worker->client, worker->held);
    worker->held = NULL;
    worker->is_spoilt = !worker->client.socket;
    worker->is_saving = true;
    Pb__AcquireSlot claim = MESSAGE(acquire_slot, .bytes = SLOT_ALIGNMENT + IMAGE_BYTES);
    if (worker->launch->steps[worker->step].snapshot)
        client_call(&worker->client, REQUEST(ACQUIRE_SLOT, acquire_slot, &claim),
                    PB__REPLY__BODY_SLOT, slot_claimed);
    else
        write_files(worker);
}

static void ask_whether_to_save(struct worker *worker)
{
    const struct step *step = &worker->launch->steps[worker->step];
    if (voter_must_wait(worker)) {
        worker_go_on(worker, AWAIT_DECISION_MS, ask_whether_to_save);
    } else if (voter_take_turn(worker) || (step->saves && (!step->alone || worker->rank == 0))) {
        worker_reconnect(worker, save);
    } else {
        worker->step++;
        train(worker);
    }
}

static void train(struct worker *worker)
{
    if (worker->step < worker->launch->step_count && !voter_has_stopped(worker))
        worker_go_on(worker, chance_between(plan.step_ms - plan.step_ms / 8, plan.step_ms),
                     ask_whether_to_save);
    else
        settle(&worker->client, NULL);
}

static void restore_again(struct worker *worker)
{
    worker_reconnect(worker, restore);
}

static void rejected(struct client *client, const Pb__Reply *reply)
{
    if (worker_survives(worker_of(client), failure_of(reply)))
        restore_again(worker_of(client));
}

static void judge_checkpoint(struct worker *worker, struct saved *saved)
{
    struct launch *launch = worker->launch;
    Pb__Reject reject = MESSAGE(reject, .id = saved->ref.id, .reason = "it gives NaN");
    if (worker->rank != launch->serial % launch->world_size) {
        restore_again(worker);
        return;
    }
    launch->rejected = saved;
    client_call(&worker->client, REQUEST(REJECT, reject, &reject), PB__REPLY__BODY_DONE, rejected);
}

static void shard_opened(struct client *client, const Pb__Reply *reply)
{
    struct worker *worker = worker_of(client);
    if (worker->held)
        answers_see_shard(client, worker->held, worker->held->launch->world_size - 1, reply);
    worker->launch->job_model->is_lost |= failure_of(reply) == ERROR_LOST;
    if (worker_survives(worker, failure_of(reply)))
        train(worker);
}

static void use_checkpoint(struct worker *worker, struct saved *saved)
{
    struct launch *launch = worker->launch;
    worker->first_epoch = saved ? saved->record->checkpoint->position->epoch + 1 : 0;
    if (++worker->restores == 1 && saved && launch->rejects) {
        judge_checkpoint(worker, saved);
    } else if (saved && saved->launch->world_size != launch->world_size) {
        Pb__OpenShard last =
            MESSAGE(open_shard, .id = saved->ref.id, .rank = saved->launch->world_size - 1);
        client_call(&worker->client, REQUEST(OPEN_SHARD, open_shard, &last), PB__REPLY__BODY_SHARD,
                    shard_opened);
    } else {
        train(worker);
    }
}

static void resident_opened(struct client *client, const Pb__Reply *reply)
{
    struct worker *worker = worker_of(client);
    if (worker->held && !failure_of(reply))
        answers_see_resident(client, worker->held, worker->opened_part, reply->resident);
    worker->launch->job_model->is_lost |= failure_of(reply) == ERROR_LOST;
    if (worker->held && !failure_of(reply)) {
        use_checkpoint(worker, (struct saved *)worker->held);
    } else {
        worker_survives(worker, failure_of(reply) ? failure_of(reply) : ERROR_UNAVAILABLE);
        client_end(client);
    }
}

/* One of its two parts is enough for the checks. */
static bool open_resident(struct worker *worker, const Pb__Restored *restored)
{
    bool has_shard = restored->own_shard && restored->own_shard->is_resident;
    if (!restored->is_resident && !has_shard)
        return false;
    worker->opened_part = has_shard && (!restored->is_resident || chance_one_in(2))
                              ? part_of_shard(worker->rank)
                              : CHIEF_PART;
    Pb__OpenResident open = MESSAGE(open_resident, .id = restored->checkpoint->id,
                                    .part = worker->opened_part, .from_disk = chance_one_in(4));
    client_call(&worker->client, REQUEST(OPEN_RESIDENT, open_resident, &open),
                PB__REPLY__BODY_RESIDENT, resident_opened);
    return true;
}

static void restored(struct client *client, const Pb__Reply *reply)
{
    struct worker *worker = worker_of(client);
    struct launch *launch = worker->launch;
    struct saved *saved = answers_see_restored(worker, reply);
    worker->is_awaited = false;
    worker->held = saved;
    if (failure_of(reply)) {
        launch->out_of_step |= launch->stubborn;
        if (worker_survives(worker, failure_of(reply)) && chance_one_in(2))
            worker_go_on(worker, chance_between(0, plan.failure_timeout_ms), restore_again);
        else
            client_end(client);
        return;
    }
    if (!open_resident(worker, reply->restored))
        use_checkpoint(worker, saved);
}

static void restore(struct worker *worker)
{
    Pb__Restore restore = MESSAGE(
        restore, .choice = &(Pb__Choice)MESSAGE(choice, .series = BACKUP_SERIES, .has_stage = true),
        .policy = &worker->launch->backup_policy, .names_shards = worker->launch->names_shards,
        .n_shards = worker->launch->names_shards, .shards = &(uint32_t){0},
        .has_takes_resident = true, .takes_resident = worker->launch->serial % 8 != 0);
    worker->was_warned = false;
    client_call(&worker->client, REQUEST(RESTORE, restore, &restore), PB__REPLY__BODY_RESTORED,
                restored);
}

static void joined(struct client *client, const Pb__Reply *reply)
{
    struct worker *worker = worker_of(client);
    if (failure_of(reply)) {
        worker_survives(worker, failure_of(reply));
        client_end(client);
        return;
    }
    worker_note_joined(worker, reply->joined);
    answers_see_joined(worker, reply->joined);
    worker_go_on(worker, 0, worker->launch->skips_restore ? train : restore_again);
}

static void greeted(struct client *client, const Pb__Reply *reply)
{
    if (failure_of(reply))
        joined(client, reply);
    else
        worker_join(worker_of(client), joined);
}

void program_begin(struct worker *worker)
{
    client_connect(&worker->client, greeted);
}
