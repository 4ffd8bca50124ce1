#include "client/lib/save.h"

#include <ftw.h>
#include <inttypes.h>
#include <stdio.h>
#include <sys/stat.h>

#include "client/lib/reconnect.h"
#include "proto/rules.h"
#include "proto/text.h"

enum {
    OPEN_DIRECTORIES = 16
};

static bool copy_metrics(pb_HandOver *request, const epochd_save_options *options,
                         struct error *error)
{
    const epochd_metric *metrics = options->metrics;
    if (!rules_check_count(options->metric_count, LIMIT_METRICS, "metrics", error) ||
        (options->metric_count && !api_require(metrics, error)))
        return false;
    for (size_t i = 0; i < options->metric_count; i++) {
        if (!rules_check_metric_name(metrics[i].name, error))
            return false;
        SET_TEXT(request->metrics[i].name, metrics[i].name);
        request->metrics[i].value = metrics[i].value;
    }
    request->metrics_count = (pb_size_t)options->metric_count;
    return true;
}

bool save_begin(struct save *save, epochd_job *job, int64_t epoch,
                const epochd_save_options *options, struct error *error)
{
    epochd_save_options chosen = EPOCHD_SAVE_OPTIONS_INIT;
    if (!api_read_options(&chosen, sizeof chosen, options, error))
        return false;
    bool has_step = chosen.step != EPOCHD_UNSET;
    if (!rules_check_position(epoch, has_step, chosen.step, error) ||
        !rules_check_alone(chosen.alone, (uint32_t)job->rank, error))
        return false;
    if (job->open_backup)
        return fail(error, ERROR_INVALID, "a backup is still open; end it before the next save");

    save->job = job;
    save->request.ticket = ++job->last_ticket;
    save->request.position =
        (pb_Position){.epoch = epoch, .has_step = has_step, .step = chosen.step};
    save->request.alone = chosen.alone;
    reconnect_patiently(job);
    save->trouble = job->channel->broken;
    copy_metrics(&save->request, &chosen, &save->trouble);
    return true;
}

bool save_make_dir(struct save *save, bool shard)
{
    if (save->trouble.code)
        return false;
    char path[PATH_MAX];
    text_format(path, sizeof path, "%s.%" PRIu64 ".%s", save->job->work_prefix,
                save->request.ticket, shard ? SHARD_DIR_SUFFIX : MAIN_DIR_SUFFIX);
    if (mkdir(path, S_IRWXU) < 0)
        return fail_errno(&save->trouble, "cannot make %s", path);
    text_copy(shard ? save->shard_path : save->main_path, PATH_MAX, path);
    *(shard ? &save->request.has_shard_dir : &save->request.has_main_dir) = true;
    return true;
}

static int remove_entry(const char *path, const struct stat *status, int kind, struct FTW *place)
{
    (void)status;
    (void)kind;
    (void)place;
    remove(path);
    return 0;
}

void save_remove_dirs(const struct save *save)
{
    const char *paths[] = {save->main_path, save->shard_path};
    for (size_t i = 0; i < 2; i++)
        if (paths[i][0])
            nftw(paths[i], remove_entry, OPEN_DIRECTORIES, FTW_DEPTH | FTW_PHYS | FTW_MOUNT);
}

bool save_hand_over(struct save *save, struct error *error)
{
    epochd_job *job = save->job;
    struct channel *channel = job->channel;
    channel_poll(channel);
    /* A rank that skipped its turn would be out of step with the others from then on. */
    if (!job_drain(job, LIMIT_SAVES_IN_FLIGHT - 1, error))
        channel_break(channel, error);
    if (!save->trouble.code)
        save->trouble = channel->broken;

    pb_HandOver *request = &channel_request(channel, pb_Request_hand_over_tag)->hand_over;
    *request = save->request;
    /* Only a save that cannot be committed is ours to remove: the daemon may be taking another. */
    if (save->trouble.code) {
        save_remove_dirs(save);
        request->has_failure = true;
        request->failure.code = save->trouble.code;
        SET_TEXT(request->failure.text, save->trouble.text);
    }

    bool accepted = channel_call(channel, pb_Reply_done_tag, error);
    job->terms.resume.next_save += !save->request.alone;
    job->unsettled += accepted;
    return accepted;
}

bool save_finish(struct save *save, struct error *error)
{
    if (!save_hand_over(save, error))
        job_note_failure(save->job, error);
    return job_report(save->job, error);
}
