/*
 * epochctl. Every command goes the same way:
 *
 *   1. arguments.c reads the command line, and finds the command in command_table.c.
 *   2. We connect to the daemon, unless the command is only about a file.
 *   3. The command's `run`, in commands/NAME.c, does the work and gives its result as JSON.
 *   4. With --json that is printed as it is. Otherwise the command's `print` shows it to a person.
 *
 * So a script can have all that a person is shown. Standard output gets only the result; warnings,
 * questions and progress go to standard error. On a terminal, `top` has a live view in place of 3
 * and 4. `epochctl --complete` is for the shell, and goes straight to completion.c. `run` has
 * a sequence of its own, in run/run.c.
 *
 * A failure prints why, and no result. The exit status is:
 *   - EXIT_USAGE if the command line is wrong. Nothing has been done.
 *   - EXIT_NO_DAEMON if the daemon cannot be reached, goes away or stops answering. It may still
 *     have made a change that was asked for.
 *   - EXIT_REFUSED if it refuses, the work fails, or the result cannot be written. If the job's
 *     name is close to another's, we suggest that one.
 *   - Another that the command has chosen, such as EXIT_TIMEOUT.
 */
#include <stdio.h>
#include <unistd.h>

#include "client/cli/arguments.h"
#include "client/cli/commands/command.h"
#include "client/cli/completion.h"
#include "client/cli/help.h"
#include "client/cli/invocation/options.h"
#include "client/cli/invocation/requests.h"
#include "client/cli/json/field.h"
#include "client/cli/several_jobs.h"
#include "client/cli/terminal/progress.h"
#include "client/cli/terminal/prompt.h"
#include "client/cli/views/format.h"
#include "client/lib/connection/channel.h"
#include "common/suggest.h"

enum {
    /* A hint is not worth a wait. */
    HINT_TIMEOUT_MS = 1000
};

static enum exit_code print_error(const struct error *error, enum exit_code code)
{
    prompt_warn(error->text);
    return code;
}

/* The channel calls this while it waits. */
static int on_wait(void *context)
{
    (void)context;
    progress_tick();
    return false;
}

/* The nearest among that user's jobs, or among the others'. NULL unless it beats those before. */
static const json_t *find_nearest_job(struct suggestion *suggestion, const json_t *jobs,
                                      uint32_t uid, bool own)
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
    json_auto_t *jobs = requests_jobs(invocation, &(struct error){0});
    struct suggestion suggestion = {invocation->subject};
    const json_t *own = find_nearest_job(&suggestion, jobs, uid, true);
    const json_t *other = find_nearest_job(&suggestion, jobs, uid, false);
    if (other)
        fprintf(stderr, "epochctl: did you mean \"%s\", with --user %s?\n", suggestion.best,
                format_owner(other).text);
    else if (own && suggestion.distance > 0)
        fprintf(stderr, "epochctl: did you mean \"%s\"?\n", suggestion.best);
}

static enum exit_code explain_failure(const struct command *command, struct invocation *invocation,
                                      const struct error *error)
{
    if (!invocation->channel)
        return print_error(error, invocation->failure_code);
    if (invocation->channel->broken.code)
        return print_error(error, error->code == ERROR_UNAVAILABLE || error->code == ERROR_TIMEOUT
                                      ? EXIT_NO_DAEMON
                                      : invocation->failure_code);
    print_error(error, invocation->failure_code);
    if (invocation->selection.has_job && !command->may_create_job && error->code != ERROR_DENIED)
        suggest_job(invocation);
    return invocation->failure_code;
}

static enum exit_code run_and_print(const struct command *command, struct invocation *invocation)
{
    struct error error = {ERROR_UNAVAILABLE, "out of memory"};
    if (command->run_interactive && !invocation->json && printer_supports_escapes(stdout) &&
        isatty(STDIN_FILENO))
        return command->run_interactive(invocation, &error) ? EXIT_OK
                                                            : print_error(&error, EXIT_REFUSED);

    progress_begin(command->activity);
    bool is_for_several = command->subject == SUBJECT_JOBS && several_jobs_are_given(invocation);
    json_auto_t *result = is_for_several ? several_jobs_run(command, invocation, &error)
                                         : command->run(invocation, &error);
    progress_clear();
    if (!result)
        return explain_failure(command, invocation, &error);
    if (invocation->json) {
        json_dumpf(result, stdout, JSON_INDENT(2));
        putchar('\n');
    } else if (is_for_several) {
        several_jobs_print(command, result);
    } else {
        command->print(result);
    }
    if (is_for_several)
        return several_jobs_exit_code(result);
    return command->exit_code ? command->exit_code(result) : EXIT_OK;
}

static enum exit_code connect_and_run(const struct command *command, struct invocation *invocation)
{
    struct error error;
    invocation->connection.on_message = requests_on_message;
    invocation->connection.owner = invocation;
    invocation->connection.interrupted = on_wait;
    invocation->connection.reach = command->reach;
    if (command->subject != SUBJECT_FILE &&
        !(invocation->channel = channel_open(&invocation->connection, &error)))
        return print_error(&error, error.code == ERROR_DENIED ? EXIT_REFUSED : EXIT_NO_DAEMON);
    enum exit_code code = run_and_print(command, invocation);
    channel_close(invocation->channel);
    return code;
}

int main(int argc, char **argv)
{
    printer_set_locale();
    if (argc == 4 && strcmp(argv[1], "--complete") == 0)
        return completion_print(argv[2], argv[3]);

    struct arguments arguments;
    struct error error;
    if (!arguments_read_options(&arguments, argc, argv, &error) ||
        !arguments_read_words(&arguments, &error))
        return print_error(&error, EXIT_USAGE);

    int code = EXIT_OK;
    if (arguments.given[OPTION_HELP])
        help_print(arguments.command);
    else if (arguments.given[OPTION_VERSION])
        puts("epochctl " PACKAGE_VERSION);
    else if (arguments.command->supervise)
        code = arguments.command->supervise(&arguments.invocation);
    else
        code = (int)connect_and_run(arguments.command, &arguments.invocation);

    if (fflush(stdout) == 0 && !ferror(stdout))
        return code;
    error_set_system(&error, errno, "cannot write the result");
    return print_error(&error, EXIT_REFUSED);
}
