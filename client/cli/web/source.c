#include "client/cli/web/source.h"

#include <stdatomic.h>
#include <stdlib.h>
#include <sys/param.h>

#include "client/cli/json/field.h"
#include "client/cli/json/timestamp.h"
#include "client/cli/results/reply_rows.h"
#include "client/cli/terminal/cell.h"
#include "client/cli/web/documents.h"
#include "common/rules.h"

enum {
    REFRESH_MS = 1000,
    /* An answer is kept this many times as long as it took. */
    PAUSE_FACTOR = 4,
    /* A time-out says nothing about the work that an answer takes. */
    MAX_PAUSE_AFTER_ERROR_MS = 3000,
};

struct source {
    atomic_bool is_interrupted;
    pb_Selection selection; /* that of --user */
    pthread_mutex_t mutex;  /* for the rest */
    struct invocation invocation;
    struct error warning;
    /* By key. Each has `until_ms`, and a `document` or else an error's `code` and `text`. */
    json_t *answers;
};

static int on_wait(void *context)
{
    struct source *source = context;
    return atomic_load(&source->is_interrupted);
}

/* A warning goes to the page, since on standard error it would come again with each round. */
static void on_message(void *owner, const pb_Reply *message)
{
    struct source *source = owner;
    if (message->which_body == pb_Reply_warning_tag)
        error_set(&source->warning, ERROR_UNAVAILABLE, "%s", message->warning.text);
    reply_rows_add(source->invocation.rows, message);
}

/* So that a --user who may not be seen is an error of the command, and not of the page. */
static bool check_user(struct source *source, struct error *error)
{
    if (!source->selection.has_uid)
        return true;
    json_auto_t *jobs = requests_jobs(&source->invocation, error);
    return jobs || error->code != ERROR_DENIED;
}

struct source *source_open(const struct invocation *invocation, struct error *error)
{
    struct source *source = calloc(1, sizeof *source);
    if (!source) {
        error_set_system(error, errno, "cannot connect to epochd");
        return NULL;
    }
    pthread_mutex_init(&source->mutex, NULL);
    source->selection = invocation->selection;
    source->invocation = *invocation;
    source->answers = json_object();
    struct channel_options *options = &source->invocation.connection;
    options->on_message = on_message;
    options->interrupted = on_wait;
    options->owner = options->context = source;
    if ((source->invocation.channel = channel_open(options, error)) && check_user(source, error))
        return source;
    source_close(source);
    return NULL;
}

void source_interrupt(struct source *source)
{
    atomic_store(&source->is_interrupted, true);
}

void source_close(struct source *source)
{
    channel_close(source->invocation.channel);
    json_decref(source->answers);
    pthread_mutex_destroy(&source->mutex);
    free(source);
}

static json_t *request_document(struct source *source, requester *request, struct error *error)
{
    struct channel *channel = source->invocation.channel;
    /* The daemon may have restarted while no page was open. */
    channel_poll(channel);
    if (channel->broken.code && !channel_reopen(channel, error))
        return NULL;
    source->warning = (struct error){0};
    return request(&source->invocation, error);
}

static json_t *ask(struct source *source, requester *request)
{
    struct error error = {ERROR_UNAVAILABLE, "out of memory"};
    int64_t asked_ms = clock_steady_ms();
    json_t *document = request_document(source, request, &error);
    int64_t now_ms = clock_steady_ms();
    int64_t pause_ms = MAX(REFRESH_MS, PAUSE_FACTOR * (now_ms - asked_ms));
    if (!document)
        return json_pack("{s:I, s:i, s:s}", "until_ms",
                         (json_int_t)now_ms + MIN(pause_ms, MAX_PAUSE_AFTER_ERROR_MS), "code",
                         (int)error.code, "text", error.text);
    json_object_set_new(document, "as_of", timestamp_or_null(true, clock_read_ms(CLOCK_REALTIME)));
    field_set_text(document, "warning", source->warning.text);
    return json_pack("{s:I, s:o}", "until_ms", (json_int_t)now_ms + pause_ms, "document", document);
}

static void drop_old_answers(struct source *source)
{
    const char *key;
    json_t *answer;
    void *next;
    json_object_foreach_safe(source->answers, next, key, answer)
    {
        if (number_of(answer, "until_ms") <= clock_steady_ms())
            json_object_del(source->answers, key);
    }
}

/* The document is borrowed, until the mutex is released. */
static json_t *recall_or_ask(struct source *source, const char *key, requester *request,
                             struct error *error)
{
    drop_old_answers(source);
    if (!has_value(source->answers, key))
        json_object_set_new(source->answers, key, ask(source, request));
    const json_t *answer = json_object_get(source->answers, key);
    json_t *document = json_object_get(answer, "document");
    if (document)
        field_set_number(document, "refresh_ms",
                         (uint64_t)MAX(number_of(answer, "until_ms") - clock_steady_ms(), 0));
    else
        error_set_received(error, (unsigned)number_of(answer, "code"), text_of(answer, "text"));
    return document;
}

char *source_overview(struct source *source, const char *filter, struct error *error)
{
    pthread_mutex_lock(&source->mutex);
    source->invocation.selection = source->selection;
    json_t *overview = recall_or_ask(source, "overview", documents_overview, error);
    json_t *filtered = overview ? documents_filter(overview, filter) : NULL;
    char *text = filtered ? json_dumps(filtered, JSON_COMPACT) : NULL;
    json_decref(filtered);
    pthread_mutex_unlock(&source->mutex);
    return text;
}

char *source_job(struct source *source, uint32_t uid, const char *name, struct error *error)
{
    if (!rules_check_job_name(name, error))
        return NULL;
    if (source->selection.has_uid && uid != source->selection.uid) {
        error_set(error, ERROR_DENIED, "this page shows only the jobs of its --user");
        return NULL;
    }
    pb_Selection selection = {.has_uid = true, .uid = uid, .has_job = true};
    text_copy(selection.job, sizeof selection.job, name);
    struct cell key = cell_of(STYLE_PLAIN, "%u/%s", uid, name);

    pthread_mutex_lock(&source->mutex);
    source->invocation.selection = selection;
    const json_t *document = recall_or_ask(source, key.text, documents_job, error);
    char *text = document ? json_dumps(document, JSON_COMPACT) : NULL;
    pthread_mutex_unlock(&source->mutex);
    return text;
}
