#include "client/cli/several_jobs.h"

#include <inttypes.h>
#include <stdatomic.h>
#include <stdio.h>
#include <sys/param.h>
#include <unistd.h>

#include "client/cli/invocation/requests.h"
#include "client/cli/json/field.h"
#include "client/cli/json/rows.h"
#include "client/cli/results/job_filter.h"
#include "client/cli/results/job_json.h"
#include "client/cli/terminal/cell.h"
#include "client/cli/terminal/progress.h"
#include "client/cli/terminal/prompt.h"
#include "common/parallel.h"

enum {
    /* Each takes a connection. */
    MOST_AT_ONCE = 64,
    MOST_NAMED = 20,
};

/* Root would be shown everybody's, but acts on its own. */
static json_t *list_own_jobs(const struct invocation *invocation, struct error *error)
{
    struct invocation listing = *invocation;
    listing.selection = (pb_Selection){
        .has_uid = true,
        .uid = invocation->selection.has_uid ? invocation->selection.uid : geteuid()};
    /* Over TCP, the key says who the caller is. */
    if (!invocation->selection.has_uid && invocation->channel->transport.tls &&
        !invocation->channel->transport.key.for_cluster)
        listing.selection.has_uid = false;
    invocation->channel->options.owner = &listing;
    json_t *jobs = requests_jobs(&listing, error);
    invocation->channel->options.owner = invocation->connection.owner;
    return jobs;
}

bool several_jobs_are_given(struct invocation *invocation)
{
    if (invocation->name_count != 1 || !job_filter_is_pattern(invocation->names[0]))
        return invocation->name_count > 1;
    json_auto_t *jobs = list_own_jobs(invocation, &(struct error){0});
    return !rows_find(jobs, "name", invocation->names[0]);
}

/* `chosen` has the names as its keys, in their order. */
static bool choose(const struct command *command, const json_t *jobs, const char *word,
                   json_t *chosen, struct error *error)
{
    if (rows_find(jobs, "name", word))
        return json_object_set(chosen, word, json_false()) == 0;
    bool has_match = false;
    for (size_t i = 0; i < json_array_size(jobs); i++) {
        const json_t *job = json_array_get(jobs, i);
        if (job_filter_matches(word, job) && (!command->needs_running_job || job_json_is_live(job)))
            has_match = json_object_set(chosen, text_of(job, "name"), json_true()) == 0;
    }
    return has_match || fail(error, ERROR_INVALID, "no %sjob matches \"%s\"; nothing was done",
                             command->needs_running_job ? "running " : "", word);
}

static bool confirm(const struct command *command, const struct invocation *invocation,
                    json_t *chosen, struct error *error)
{
    struct cell names = cell_empty();
    size_t count = 0;
    bool has_pattern = false;
    const char *name;
    json_t *is_by_pattern;
    json_object_foreach (chosen, name, is_by_pattern) {
        has_pattern |= json_is_true(is_by_pattern);
        if (count++ < MOST_NAMED)
            cell_join(&names, ", ", cell_of(STYLE_PLAIN, "\"%s\"", name));
    }
    if (count > MOST_NAMED)
        cell_append(&names, " and %zu more", count - MOST_NAMED);
    struct cell jobs = cell_of_count((int64_t)count, "job");
    if (invocation->selection.has_uid)
        cell_append(&jobs, " of uid %" PRIu32, invocation->selection.uid);
    if (command->deletes && has_pattern && !invocation->yes && !prompt_would_ask(false))
        return fail(error, ERROR_INVALID, "give --yes to delete by a pattern; it matches %s: %s",
                    jobs.text, names.text);
    return prompt_confirm(invocation->yes, error, "%s %s%s%s%s: %s?", command->verb,
                          invocation->selection.has_series ? "the series \"" : "",
                          invocation->selection.series,
                          invocation->selection.has_series ? "\" of " : "", jobs.text, names.text);
}

static void run_one(const struct command *command, struct invocation *invocation, json_t *outcome)
{
    struct error error = {ERROR_UNAVAILABLE, "out of memory"};
    invocation->subject = text_of(outcome, "job");
    invocation->selection.has_job = invocation->yes = true;
    SET_TEXT(invocation->selection.job, invocation->subject);
    invocation->failure_code = EXIT_REFUSED;
    json_t *result = command->run(invocation, &error);
    json_object_set_new(outcome, "result", result ? result : json_null());
    field_set_text(outcome, "error", result ? NULL : error.text);
    enum exit_code failure =
        invocation->channel->broken.code ? EXIT_NO_DAEMON : invocation->failure_code;
    field_set_number(outcome, "exit_code",
                     !result              ? failure
                     : command->exit_code ? command->exit_code(result)
                                          : EXIT_OK);
}

struct shared_work {
    const struct command *command;
    const struct invocation *invocation;
    json_t *outcomes;
    atomic_size_t next;
};

/* On a connection of its own, which shows no progress. Without one, it leaves the work to others.
 */
static void *run_some(void *context)
{
    struct shared_work *work = context;
    struct invocation own = *work->invocation;
    own.connection.on_message = NULL;
    own.connection.interrupted = NULL;
    if (!(own.channel = channel_open(&own.connection, &(struct error){0})))
        return NULL;
    for (json_t *outcome; (outcome = json_array_get(work->outcomes, work->next++));)
        run_one(work->command, &own, outcome);
    channel_close(own.channel);
    return NULL;
}

static void run_all(const struct command *command, struct invocation *invocation, json_t *outcomes)
{
    struct shared_work work = {command, invocation, outcomes};
    pthread_t threads[MOST_AT_ONCE];
    /* Each job takes its own time to answer, so all are asked at once. */
    size_t wanted =
        command->needs_running_job ? MIN(json_array_size(outcomes), MOST_AT_ONCE) - 1 : 0;
    size_t started = 0;
    while (started < wanted && parallel_start(&threads[started], run_some, &work) == 0)
        started++;
    for (json_t *outcome; (outcome = json_array_get(outcomes, work.next++));) {
        struct invocation own = *invocation;
        invocation->channel->options.owner = &own;
        run_one(command, &own, outcome);
    }
    invocation->channel->options.owner = invocation;
    while (started > 0)
        pthread_join(threads[--started], NULL);
}

json_t *several_jobs_run(const struct command *command, struct invocation *invocation,
                         struct error *error)
{
    invocation->selection.has_job = false;
    json_auto_t *jobs = list_own_jobs(invocation, error);
    json_auto_t *chosen = json_object();
    for (int i = 0; i < invocation->name_count; i++)
        if (!jobs || !choose(command, jobs, invocation->names[i], chosen, error))
            return NULL;
    if (!confirm(command, invocation, chosen, error))
        return NULL;
    json_t *outcomes = json_array();
    for (void *at = json_object_iter(chosen); at; at = json_object_iter_next(chosen, at))
        json_array_append_new(outcomes, json_pack("{s:s}", "job", json_object_iter_key(at)));
    run_all(command, invocation, outcomes);
    return outcomes;
}

void several_jobs_print(const struct command *command, const json_t *outcomes)
{
    for (size_t i = 0; i < json_array_size(outcomes); i++) {
        const json_t *outcome = json_array_get(outcomes, i);
        const json_t *result = json_object_get(outcome, "result");
        /* A table does not say whose it is. */
        if (json_is_array(result))
            printf("%s\"%s\":\n", i ? "\n" : "", text_of(outcome, "job"));
        if (has_value(outcome, "result")) {
            command->print(result);
        } else {
            fflush(stdout);
            prompt_say("\"%s\": %s", text_of(outcome, "job"), text_of(outcome, "error"));
        }
    }
}

enum exit_code several_jobs_exit_code(const json_t *outcomes)
{
    json_int_t code = EXIT_OK;
    for (size_t i = 0; i < json_array_size(outcomes); i++)
        code = MAX(code, number_of(json_array_get(outcomes, i), "exit_code"));
    return (enum exit_code)code;
}
