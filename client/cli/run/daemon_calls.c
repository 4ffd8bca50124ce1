#include "client/cli/run/daemon_calls.h"

#include <inttypes.h>

#include "client/cli/terminal/prompt.h"
#include "common/clock.h"

enum {
    ARCHIVE_TIMEOUT_MS = 60 * 60 * 1000,
    /* With a node gone, what is not archived by then probably cannot be. */
    BROKEN_ARCHIVE_TIMEOUT_MS = 2 * 60 * 1000,
    /* After this long, a line says what is awaited. */
    PATIENCE_MS = 10 * 1000,
};

/* One connection, and the sum of the rows that have come on it. */
struct call {
    struct run *run;
    unsigned ended_by; /* news */
    unsigned interrupts;
    struct channel *channel;
    pb_Status status;
    uint32_t nodes_up;
    bool awaits_rebuild, has_unarchivable;
    char behind[LIMIT_JOB_NAME_BYTES + 1]; /* a job that is not archived yet, or empty */
};

static void add_row(void *owner, const pb_Reply *reply)
{
    struct call *call = owner;
    if (reply->which_body == pb_Reply_node_row_tag) {
        call->nodes_up += reply->node_row.up;
        call->awaits_rebuild |= reply->node_row.awaits_rebuild;
    } else if (reply->which_body == pb_Reply_job_row_tag) {
        call->has_unarchivable |= reply->job_row.archive_lag == pb_ArchiveLag_UNTIL_NEXT_CHANGE;
        if (reply->job_row.archive_lag == pb_ArchiveLag_BEHIND)
            text_copy(call->behind, sizeof call->behind, reply->job_row.name);
    }
}

static bool is_called_off(const struct call *call)
{
    return events_have_heard(call->run, call->ended_by) ||
           call->run->interrupts != call->interrupts;
}

static int handle_events(void *context)
{
    struct call *call = context;
    events_handle(call->run);
    return is_called_off(call);
}

static bool connect_anew(struct call *call, struct error *error)
{
    const struct run *run = call->run;
    channel_close(call->channel);
    *call = (struct call){call->run, call->ended_by, call->interrupts};
    struct channel_options options = run->plan.connection;
    if (run->plan.is_private)
        options.address = run->daemon.socket;
    options.on_message = add_row;
    options.interrupted = handle_events;
    options.owner = options.context = call;
    return (call->channel = channel_open(&options, error)) != NULL;
}

static bool ask(struct call *call, pb_size_t tag, pb_size_t expected, struct error *error)
{
    channel_request(call->channel, tag);
    return channel_call(call->channel, expected, error);
}

static bool read_status(struct call *call, struct error *error)
{
    if (!ask(call, pb_Request_status_tag, pb_Reply_status_tag, error))
        return false;
    call->status = call->channel->reply.status;
    return true;
}

enum verdict {
    VERDICT_DONE,
    VERDICT_NOT_YET, /* the error says what is awaited */
    VERDICT_NEVER,
};

typedef enum verdict condition(struct call *call, struct error *error);

static bool await(struct run *run, condition *check, unsigned ended_by, int64_t timeout_ms,
                  struct error *error)
{
    struct call call = {run, ended_by, run->interrupts};
    int64_t began_ms = clock_steady_ms();
    bool has_complained = false;
    enum verdict verdict;
    for (;;) {
        verdict = connect_anew(&call, error) ? check(&call, error) : VERDICT_NOT_YET;
        int64_t waited_ms = clock_steady_ms() - began_ms;
        bool has_no_daemon = run->plan.is_private ? !run->daemon.pid : !call.channel;
        if (verdict != VERDICT_NOT_YET || has_no_daemon || is_called_off(&call))
            break;
        if (waited_ms >= timeout_ms) {
            error_set(error, ERROR_TIMEOUT, "waited %" PRId64 " s: %s", waited_ms / 1000,
                      error->text);
            break;
        }
        if (waited_ms >= PATIENCE_MS && !has_complained && run->group.is_head)
            prompt_say("waiting: %s", error->text);
        has_complained |= waited_ms >= PATIENCE_MS;
        events_wait(run);
    }
    channel_close(call.channel);
    if (verdict == VERDICT_NOT_YET && is_called_off(&call))
        error->code = ERROR_INTERRUPTED;
    return verdict == VERDICT_DONE;
}

static enum verdict not_yet(const char *why, struct error *error)
{
    error_set(error, ERROR_UNAVAILABLE, "%s", why);
    return VERDICT_NOT_YET;
}

static enum verdict is_ready(struct call *call, struct error *error)
{
    const struct run *run = call->run;
    const pb_Status *status = &call->status;
    if (!read_status(call, error))
        return VERDICT_NOT_YET;
    if (status->trust == pb_Trust_REFUSED && status->has_archive_problem) {
        error_set(error, ERROR_BUSY, "%s", status->catalog_problem.text);
        return VERDICT_NEVER;
    }
    if (run->group.is_head && run->terms.daemons > 1) {
        if (!ask(call, pb_Request_list_nodes_tag, pb_Reply_done_tag, error))
            return VERDICT_NOT_YET;
        if (call->nodes_up < run->terms.daemons)
            return not_yet("not all daemons have reached the first", error);
        /* It would wait for the other nodes of the last run, and those will not come. */
        if (call->awaits_rebuild && status->trust != pb_Trust_PENDING)
            return ask(call, pb_Request_rebuild_tag, pb_Reply_done_tag, error)
                       ? not_yet("the catalog has just been rebuilt", error)
                       : VERDICT_NOT_YET;
    }
    if (status->has_catalog_problem)
        return not_yet(status->catalog_problem.text, error);
    return status->has_archive_problem ? not_yet(status->archive_problem.text, error)
                                       : VERDICT_DONE;
}

void daemon_calls_await_ready(struct run *run)
{
    struct error error;
    if (!run->daemon.pid)
        return;
    run->daemon_was_ready = await(run, is_ready, NEWS_BROKEN | NEWS_WARNED | NEWS_INTERRUPTED,
                                  plan_start_timeout_ms(&run->plan), &error);
    if (!run->daemon_was_ready && error.code != ERROR_INTERRUPTED)
        events_break(run, &error);
}

/* The run goes on alike whether or not the daemon hears of it. */
static void tell(struct run *run, const pb_Request *request, pb_size_t expected)
{
    struct call call = {run, NEWS_END, run->interrupts};
    struct error ignored;
    if (connect_anew(&call, &ignored)) {
        *channel_request(call.channel, request->which_body) = *request;
        channel_call(call.channel, expected, &ignored);
    }
    channel_close(call.channel);
}

void daemon_calls_request_stop(struct run *run, const char *job)
{
    pb_Request request = {
        .which_body = pb_Request_save_request_tag,
        .save_request = {.selection.has_job = true, .stop = true, .wait_ms = 1},
    };
    SET_TEXT(request.save_request.selection.job, job);
    tell(run, &request, pb_Reply_requested_save_tag);
}

void daemon_calls_report_stall(struct run *run, const char *job, uint32_t rank, int64_t idle_ms)
{
    pb_Request request = {
        .which_body = pb_Request_report_stall_tag,
        .report_stall = {.selection.has_job = true, .rank = rank, .idle_ms = idle_ms},
    };
    SET_TEXT(request.report_stall.selection.job, job);
    tell(run, &request, pb_Reply_done_tag);
}

void daemon_calls_take_back_exits(struct run *run)
{
    json_t *jobs = run->workers.led_jobs;
    struct call call = {run, 0, run->interrupts};
    for (void *job = json_object_iter(jobs); job; job = json_object_iter_next(jobs, job)) {
        struct error error;
        pb_Selection selection = {.has_job = true};
        SET_TEXT(selection.job, json_object_iter_key(job));
        if (!json_is_true(json_object_iter_value(job)))
            continue;
        if (connect_anew(&call, &error))
            channel_request(call.channel, pb_Request_take_back_exit_tag)->take_back_exit =
                selection;
        if (!call.channel || !channel_call(call.channel, pb_Reply_done_tag, &error))
            prompt_say("job \"%s\" may count as ended, and start over: %s", selection.job,
                       error.text);
    }
    channel_close(call.channel);
}

static int64_t archive_timeout_ms(const struct run *run)
{
    if (run->plan.given_timeout_ms)
        return run->plan.given_timeout_ms;
    return events_have_heard(run, NEWS_BROKEN) ? BROKEN_ARCHIVE_TIMEOUT_MS : ARCHIVE_TIMEOUT_MS;
}

static void give_up(struct run *run, const struct error *error)
{
    prompt_say("not all is archived: %s", error->text);
    /* A service goes on trying. */
    if (run->plan.is_private)
        group_tell(&run->group, NEWS_NOT_ARCHIVED | NEWS_STORES_NEEDED, 0, NULL);
}

static enum verdict has_committed(struct call *call, struct error *error)
{
    if (!read_status(call, error))
        return VERDICT_NOT_YET;
    return call->status.saves_in_flight ? not_yet("a save is being committed", error)
                                        : VERDICT_DONE;
}

void daemon_calls_await_commits(struct run *run)
{
    struct error error;
    /* Without the head's catalog, nothing can be committed. */
    unsigned ended_by = run->group.is_head ? 0 : NEWS_BROKEN;
    if (run->daemon.pid && !await(run, has_committed, ended_by, archive_timeout_ms(run), &error))
        give_up(run, &error);
}

static bool list_job(struct call *call, const char *job, struct error *error)
{
    pb_Selection *selection = &channel_request(call->channel, pb_Request_list_jobs_tag)->list_jobs;
    selection->has_job = job != NULL;
    SET_TEXT(selection->job, job ? job : "");
    return channel_call(call->channel, pb_Reply_done_tag, error);
}

static enum verdict is_archived(struct call *call, struct error *error)
{
    struct run *run = call->run;
    bool is_private = run->plan.is_private;
    enum verdict on_outage = is_private ? VERDICT_NOT_YET : VERDICT_NEVER;
    if (!read_status(call, error))
        return on_outage;
    if (!call->status.has_archive)
        return VERDICT_DONE;
    if (call->status.has_archive_problem) {
        not_yet(call->status.archive_problem.text, error);
        return on_outage;
    }
    if (is_private && !list_job(call, NULL, error))
        return on_outage;
    json_t *jobs = is_private ? NULL : run->workers.led_jobs;
    for (void *job = json_object_iter(jobs); job; job = json_object_iter_next(jobs, job))
        if (!list_job(call, json_object_iter_key(job), error))
            return on_outage;
    if (call->has_unarchivable)
        group_tell(&run->group, NEWS_STORES_NEEDED, 0, NULL);
    error_set(error, ERROR_UNAVAILABLE, "job \"%s\" is being archived", call->behind);
    return *call->behind ? VERDICT_NOT_YET : VERDICT_DONE;
}

void daemon_calls_await_archive(struct run *run)
{
    struct error error;
    bool has_jobs =
        run->plan.is_private ? run->group.is_head : json_object_size(run->workers.led_jobs) > 0;
    if (has_jobs && !await(run, is_archived, 0, archive_timeout_ms(run), &error))
        give_up(run, &error);
}
