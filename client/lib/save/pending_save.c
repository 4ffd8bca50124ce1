#include "client/lib/save/pending_save.h"

#include <fcntl.h>
#include <inttypes.h>
#include <sys/stat.h>

#include "client/lib/base/files.h"
#include "client/lib/job/in_flight.h"
#include "client/lib/save/slot_pages.h"
#include "common/scope.h"
#include "common/text.h"

void save_fail(struct save *save, const struct error *error)
{
    if (!save->failure.code)
        save->failure = *error;
}

bool save_make_dir(struct save *save, bool shard)
{
    if (save->failure.code)
        return false;
    char path[PATH_MAX];
    text_format(path, sizeof path, "%s.%" PRIu64 ".%s", save->job->work_prefix,
                save->request.ticket, shard ? SHARD_DIR_SUFFIX : MAIN_DIR_SUFFIX);
    if (mkdir(path, S_IRWXU) < 0)
        return fail_errno(&save->failure, "cannot make %s", path);
    text_copy(shard ? save->shard_path : save->main_path, PATH_MAX, path);
    *(shard ? &save->request.has_shard_dir : &save->request.has_main_dir) = true;
    return true;
}

void save_write_file(struct save *save, bool shard, const char *name,
                     const struct safetensors_layout *layout)
{
    if (!save_make_dir(save, shard))
        return;
    char path[PATH_MAX];
    text_format(path, sizeof path, "%s/%s", shard ? save->shard_path : save->main_path, name);
    scoped_fd fd = open(path, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
    if (fd < 0 || !safetensors_write(layout, fd) || close(scope_take_fd(&fd)) < 0)
        error_set_system(&save->failure, errno, "cannot write %s", path);
}

void save_remove_dirs(const struct save *save)
{
    files_remove(save->main_path);
    files_remove(save->shard_path);
}

bool save_hand_over(struct save *save, struct error *error)
{
    epochd_job *job = save->job;
    struct channel *channel = job->client.channel;
    channel_poll(channel);
    /* A rank that skipped a hand-over would be out of step with the others from then on. */
    if (!in_flight_await(job, LIMIT_SAVES_IN_FLIGHT - 1, error))
        channel_break(channel, error);
    save_fail(save, &channel->broken);

    pb_HandOver *request = &channel_request(channel, pb_Request_hand_over_tag)->hand_over;
    *request = save->request;
    int64_t stall_ns =
        job->stall_ns + (save->has_returned ? 0 : clock_steady_ns() - save->began_ns);
    request->stall_ms = (uint64_t)stall_ns / 1000000;
    request->has_stall_ms = request->stall_ms > 0;
    /* Only a save that cannot be committed is ours to remove: the daemon may be taking another. */
    if (save->failure.code) {
        save_remove_dirs(save);
        request->has_slot = false;
        request->has_failure = true;
        request->failure.code = save->failure.code;
        SET_TEXT(request->failure.text, save->failure.text);
    }

    struct mapped_slot *slot = request->has_slot ? &job->slots[request->slot.index] : NULL;
    if (slot) {
        slot->ticket = request->ticket;
        slot->main_bytes = request->slot.main_bytes;
        slot_pages_close(slot);
        request->has_may_stay_resident = request->may_stay_resident = job->has_ample_memory;
    }
    /* Without room the channel is broken, and the call fails. */
    if (!channel->broken.code)
        in_flight_add(
            job, (struct save_in_flight){request->ticket, save->series, slot, request->staged});
    bool accepted = channel_call(channel, pb_Reply_done_tag, error);
    if (!accepted) {
        in_flight_end(job, save->request.ticket, NULL);
        save->series->is_last_lost = save->series->policy.flush_ms != 0;
    }
    job->join_request.resume.next_save += !save->request.alone;
    job->is_saving = job->is_awaited = false;
    return accepted;
}
