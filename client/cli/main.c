#include <stdio.h>
#include <unistd.h>

#include "client/cli/arguments.h"
#include "client/cli/complete.h"
#include "client/cli/help.h"
#include "client/cli/json/field.h"
#include "client/cli/terminal/format.h"
#include "client/cli/terminal/progress.h"
#include "common/suggest.h"

enum {
    /* A hint is not worth a wait. */
    HINT_TIMEOUT_MS = 1000
};

static enum exit_code complain(const struct error *error, enum exit_code code)
{
    invocation_warn(error->text);
    return code;
}

/* The channel calls this while it waits. */
static int show_that_time_passes(void *context)
{
    (void)context;
    progress_tick();
    return false;
}

/* The nearest among that user's jobs, or among the others'. NULL unless it beats those before. */
static const json_t *find_near(struct suggestion *suggestion, const json_t *jobs, uint32_t uid,
                               bool own)
{
    const json_t *nearest = NULL;
    for (size_t i = 0; i < json_array_size(jobs); i++) {
        const json_t *job = json_array_get(jobs, i);
        if ((number_of(job, "uid") == uid) == own &&
            suggestion_consider(suggestion, text_of(job, "name")))
            nearest = job;
    }
    return nearest;
}

/* If the job does not exist, says which was probably meant. Root sees all, but acts on its own. */
static void suggest_job(struct invocation *invocation)
{
    uint32_t uid = invocation->selection.has_uid ? invocation->selection.uid : geteuid();
    progress_begin(NULL);
    invocation->selection = (pb_Selection){0};
    invocation->channel->options.timeout_ms = HINT_TIMEOUT_MS;
    json_auto_t *jobs = command_jobs(invocation, &(struct error){0});
    struct suggestion suggestion = {invocation->subject};
    const json_t *own = find_near(&suggestion, jobs, uid, true);
    const json_t *other = find_near(&suggestion, jobs, uid, false);
    if (other)
        fprintf(stderr, "epochctl: did you mean \"%s\", with --user %s?\n", suggestion.best,
                format_owner(other).text);
    else if (own && suggestion.distance > 0)
        fprintf(stderr, "epochctl: did you mean \"%s\"?\n", suggestion.best);
}

static enum exit_code report_failure(struct invocation *invocation, const struct error *error)
{
    if (!invocation->channel)
        return complain(error, invocation->failure);
    if (invocation->channel->broken.code)
        return complain(error, error->code == ERROR_UNAVAILABLE || error->code == ERROR_TIMEOUT
                                   ? EXIT_NO_DAEMON
                                   : invocation->failure);
    complain(error, invocation->failure);
    if (invocation->selection.has_job && invocation->command->gather != command_import &&
        error->code != ERROR_DENIED)
        suggest_job(invocation);
    return invocation->failure;
}

static enum exit_code perform(struct invocation *invocation)
{
    struct error error = {ERROR_UNAVAILABLE, "out of memory"};
    const struct command *command = invocation->command;
    if (command->watch && !invocation->json && printer_has_cursor(stdout) && isatty(STDIN_FILENO))
        return command->watch(invocation, &error) ? EXIT_OK : complain(&error, EXIT_REFUSED);

    progress_begin(command->activity);
    json_auto_t *result = command->gather(invocation, &error);
    progress_clear();
    if (!result)
        return report_failure(invocation, &error);
    if (invocation->json) {
        json_dumpf(result, stdout, JSON_INDENT(2));
        putchar('\n');
    } else {
        command->show(result);
    }
    return command->judge ? command->judge(result) : EXIT_OK;
}

static enum exit_code run(struct invocation *invocation)
{
    struct error error;
    invocation->connection.on_message = invocation_collect;
    invocation->connection.owner = invocation;
    invocation->connection.interrupted = show_that_time_passes;
    if (invocation->command->about != ABOUT_FILE &&
        !(invocation->channel = channel_open(&invocation->connection, &error)))
        return complain(&error, error.code == ERROR_DENIED ? EXIT_REFUSED : EXIT_NO_DAEMON);
    enum exit_code code = perform(invocation);
    channel_close(invocation->channel);
    return code;
}

int main(int argc, char **argv)
{
    printer_set_locale();
    if (argc == 4 && strcmp(argv[1], "--complete") == 0)
        return complete(argv[2], argv[3]);

    struct arguments arguments;
    struct error error;
    if (!arguments_read_options(&arguments, argc, argv, &error) ||
        !arguments_read_words(&arguments, &error))
        return complain(&error, EXIT_USAGE);

    enum exit_code code = EXIT_OK;
    if (arguments.given['h'])
        help_print(arguments.invocation.command);
    else if (arguments.given['V'])
        puts("epochctl " PACKAGE_VERSION);
    else
        code = run(&arguments.invocation);

    if (fflush(stdout) == 0 && !ferror(stdout))
        return code;
    error_set_system(&error, errno, "cannot write the report");
    return complain(&error, EXIT_REFUSED);
}
