/*
 * Reading a job without joining it. Each checkpoint has a connection of its own, and the daemon
 * keeps its files for as long as that is open.
 */
#include "client/lib/calls/reader.h"

#include <poll.h>

#include "client/lib/calls/checkpoint.h"
#include "common/rules.h"
#include "common/text.h"

enum {
    /* Without progress. A reader's own timeout is for the wait, and not for the fetch. */
    NO_PROGRESS_TIMEOUT_MS = 600 * 1000,
    RETRY_MS = 100,
    DAEMON_RESTART_MS = 10 * 1000,
};

static _Thread_local char warning[LIMIT_TEXT_BYTES + 1];

const char *epochd_read_warning(void)
{
    return warning[0] ? warning : NULL;
}

static void collect_warning(void *owner, const pb_Reply *notice)
{
    (void)owner;
    if (notice->which_body == pb_Reply_warning_tag)
        text_append(warning, sizeof warning, "%s%s", warning[0] ? "; " : "", notice->warning.text);
    text_clean(warning);
}

static bool ask_once(struct channel *channel, const pb_Read *request, int64_t since_ms,
                     struct error *error)
{
    if (channel->broken.code && !channel_reopen(channel, error))
        return false;
    pb_Read *read = &channel_request(channel, pb_Request_read_tag)->read;
    *read = *request;
    if (request->wait_ms) {
        int64_t left_ms = request->wait_ms - (clock_steady_ms() - since_ms);
        read->wait_ms = left_ms > 1 ? left_ms : 1;
    }
    return channel_call(channel, pb_Reply_restored_tag, error);
}

static bool pause_before_retry(const struct channel_options *options, bool has_time,
                               struct error *error)
{
    if (error->code != ERROR_UNAVAILABLE || !has_time)
        return false;
    if (options->interrupted && options->interrupted(options->context))
        return fail(error, ERROR_INTERRUPTED, "the wait was interrupted");
    poll(NULL, 0, RETRY_MS);
    return true;
}

bool reader_ask(struct channel *channel, const pb_Read *request, struct error *error)
{
    int64_t grace_ms = 2 * channel->welcome.failure_timeout_ms;
    int64_t since_ms = clock_steady_ms();
    int64_t disconnected_ms = 0;
    for (int64_t tried_ms = since_ms; !ask_once(channel, request, since_ms, error);
         tried_ms = clock_steady_ms()) {
        int64_t now_ms = clock_steady_ms();
        /* A refusal never takes this long, so this try had reached a daemon and was waiting. */
        if (!disconnected_ms || now_ms - tried_ms > 2 * grace_ms + 1000)
            disconnected_ms = now_ms;
        bool has_time = now_ms - disconnected_ms < grace_ms && now_ms - since_ms < request->wait_ms;
        if (!pause_before_retry(&channel->options, has_time, error))
            return false;
    }
    return true;
}

/* A watch that is under way may find its daemon restarting between two checkpoints. */
static struct channel *open_channel(const struct channel_options *options, const pb_Read *request,
                                    struct error *error)
{
    bool is_under_way = request->wait_ms && request->choice.after;
    int64_t retry_for_ms =
        request->wait_ms < DAEMON_RESTART_MS ? request->wait_ms : DAEMON_RESTART_MS;
    int64_t since_ms = clock_steady_ms();
    struct channel *channel;
    while (!(channel = channel_open(options, error)))
        if (!pause_before_retry(options,
                                is_under_way && clock_steady_ms() - since_ms < retry_for_ms, error))
            break;
    return channel;
}

static bool build_request(pb_Read *request, const char *name, const epochd_read_options *options,
                          struct error *error)
{
    const char *series = options->series ? options->series : BACKUP_SERIES;
    if (!rules_check_job_name(name, error) || !rules_check_series_name(series, error))
        return false;
    request->selection.has_job = true;
    SET_TEXT(request->selection.job, name);
    SET_TEXT(request->choice.series, series);
    if (request->choice.which_which != pb_Choice_after_tag) {
        request->choice.which_which = options->best ? pb_Choice_best_tag : 0;
        return true;
    }
    double timeout =
        options->timeout == EPOCHD_NO_TIMEOUT ? LIMIT_TIMEOUT_SECONDS : options->timeout;
    if (!(timeout >= 0 && timeout <= LIMIT_TIMEOUT_SECONDS))
        return fail(error, ERROR_INVALID, "the timeout is %g s; it must be from 0 to %d", timeout,
                    LIMIT_TIMEOUT_SECONDS);
    request->wait_ms = timeout < 0.001 ? 1 : (int64_t)(timeout * 1000);
    return true;
}

static bool connect_and_read(struct client *client, const char *name,
                             const epochd_read_options *options, pb_Read *request,
                             struct error *error)
{
    epochd_read_options chosen = EPOCHD_READ_OPTIONS_INIT;
    if (!api_read_options(&chosen, sizeof chosen, options, error) ||
        !build_request(request, name, &chosen, error))
        return false;
    client->channel = open_channel(&(struct channel_options){.address = chosen.address,
                                                             .timeout_ms = NO_PROGRESS_TIMEOUT_MS,
                                                             .on_message = collect_warning,
                                                             .interrupted = chosen.interrupted,
                                                             .context = chosen.context},
                                   request, error);
    return client->channel &&
           (request->peek || client_check_sees_state_dir(&client->channel->welcome, error)) &&
           reader_ask(client->channel, request, error);
}

/* Gives the checkpoint, or for a peek only whether there is one. */
static epochd_status read_job(const char *name, const epochd_read_options *options,
                              pb_Read *request, epochd_checkpoint **checkpoint, int *found)
{
    struct error *error = api_error();
    warning[0] = '\0';
    struct client *client = client_new_locked(sizeof *client);
    if (!client)
        return api_status(fail_memory(error));
    bool succeeded = connect_and_read(client, name, options, request, error);
    if (succeeded && found)
        *found = client->channel->reply.restored.has_checkpoint;
    else if (succeeded && client->channel->reply.restored.has_checkpoint)
        succeeded = checkpoint_new(client, NULL, checkpoint, error);
    if (checkpoint && *checkpoint)
        checkpoint_hold_for_reader(*checkpoint, name);
    epochd_status status = client_unlock(client, succeeded);
    client_unref(client);
    return status;
}

static epochd_status read_checkpoint(const char *name, const epochd_read_options *options,
                                     pb_Read *request, epochd_checkpoint **checkpoint)
{
    if (!api_require(checkpoint, api_error()))
        return api_status(false);
    *checkpoint = NULL;
    return read_job(name, options, request, checkpoint, NULL);
}

epochd_status epochd_latest(const char *name, const epochd_read_options *options,
                            epochd_checkpoint **checkpoint)
{
    return read_checkpoint(name, options, &(pb_Read){0}, checkpoint);
}

epochd_status epochd_watch(const char *name, uint64_t after, const epochd_read_options *options,
                           epochd_checkpoint **checkpoint)
{
    pb_Read request = {.choice = {.which_which = pb_Choice_after_tag, .after = after}};
    return read_checkpoint(name, options, &request, checkpoint);
}

epochd_status epochd_exists(const char *name, const epochd_read_options *options, int *exists)
{
    if (!api_require(exists, api_error()))
        return api_status(false);
    return read_job(name, options, &(pb_Read){.peek = true}, NULL, exists);
}
