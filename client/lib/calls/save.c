#include "client/lib/calls/save.h"

#include <fcntl.h>
#include <inttypes.h>
#include <sys/stat.h>

#include "client/lib/base/files.h"
#include "client/lib/job/series.h"
#include "client/lib/liveness/reconnect.h"
#include "client/lib/save/overlap.h"
#include "common/rules.h"
#include "common/scope.h"
#include "common/text.h"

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

/* A slip in the metric's name would otherwise lose the best checkpoint without a word. */
static void warn_of_missing_metric(const struct save *save)
{
    struct series *series = save->series;
    const pb_HandOver *request = &save->request;
    if (!series->policy.keep_best || series->warned_of_metric ||
        request->position.epoch == INITIAL_EPOCH)
        return;
    char given[LIMIT_TEXT_BYTES] = "";
    for (size_t i = 0; i < request->metrics_count; i++) {
        if (strcmp(request->metrics[i].name, series->policy.metric) == 0)
            return;
        text_append(given, sizeof given, "%s\"%s\"", i ? ", " : "", request->metrics[i].name);
    }
    series->warned_of_metric = true;
    client_warn(
        &save->job->client,
        "the series \"%s\" keeps the best by \"%s\", and a save without that cannot be one; "
        "this save has %s",
        series->name, series->policy.metric, given[0] ? given : "no metrics");
}

static void describe_training(struct save *save)
{
    const epochd_job *job = save->job;
    pb_HandOver *request = &save->request;
    save->series->reached = position_show(&request->position);
    step_count_advance(&save->series->count, save->series->reached);
    request->steps = save->series->count.steps;
    request->has_steps = request->steps > 0;
    request->stage = job->join_request.stage;
    request->has_stage = request->stage > 0;
    if (job->rank != 0 || save->series != job->series[0] || job->join_request.importing)
        return;
    request->label = job->identity.label;
    request->has_label = request->label != 0;
    if (job->identity.is_recorded)
        request->identity_count = identity_copy(&job->identity, request->identity);
}

bool save_begin(struct save *save, epochd_job *job, int64_t epoch,
                const epochd_save_options *options, struct error *error)
{
    epochd_save_options chosen = EPOCHD_SAVE_OPTIONS_INIT;
    if (!api_read_options(&chosen, sizeof chosen, options, error))
        return false;
    if (!position_read(epoch, chosen.step, &save->request.position, error) ||
        !rules_check_alone(chosen.alone, (uint32_t)job->rank, error) ||
        !(save->series = series_open(job, chosen.series, error)) ||
        !rules_check_saved_series(save->series->name, error))
        return false;
    if (job->open_backup)
        return fail(error, ERROR_INVALID, "a backup is still open; end it before the next save");

    overlap_finish(job);
    save->job = job;
    save->request.ticket = ++job->last_ticket;
    SET_TEXT(save->request.series, save->series->name);
    save->request.has_policy = !job->join_request.importing;
    save->request.policy = save->series->policy;
    save->options = chosen;
    save->began_ns = clock_steady_ns();
    save->request.alone = chosen.alone;
    reconnect_patiently(job);
    save->trouble = job->client.channel->broken;
    if (copy_metrics(&save->request, &chosen, &save->trouble) && job->rank == 0)
        warn_of_missing_metric(save);
    describe_training(save);
    /* should_save must not say no on the chief for a save that the others know nothing of. */
    if (!chosen.alone || job->world_size == 1)
        save->series->cadence.saved = position_show(&save->request.position);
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

void save_write_file(struct save *save, bool shard, const char *name, const struct image *image)
{
    if (!save_make_dir(save, shard))
        return;
    char path[PATH_MAX];
    text_format(path, sizeof path, "%s/%s", shard ? save->shard_path : save->main_path, name);
    scoped_fd fd = open(path, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
    if (fd < 0 || !image_write(image, fd) || close(scope_take_fd(&fd)) < 0)
        error_set_system(&save->trouble, errno, "cannot write %s", path);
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
        request->has_slot = false;
        request->has_failure = true;
        request->failure.code = save->trouble.code;
        SET_TEXT(request->failure.text, save->trouble.text);
    }

    bool accepted = channel_call(channel, pb_Reply_done_tag, error);
    job->join_request.resume.next_save += !save->request.alone;
    job->unsettled += accepted;
    return accepted;
}

bool save_return(const struct save *save, struct error *error)
{
    cadence_note_stall(&save->series->cadence, save->began_ns);
    return job_report(save->job, error);
}

bool save_finish(struct save *save, struct error *error)
{
    if (!save_hand_over(save, error))
        job_note_failure(save->job, error);
    return save_return(save, error);
}
