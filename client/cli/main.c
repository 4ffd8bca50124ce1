#include <getopt.h>
#include <locale.h>
#include <pwd.h>
#include <stdio.h>

#include "client/cli/commands.h"
#include "proto/rules.h"
#include "proto/text.h"

enum {
    DEFAULT_TIMEOUT_SECONDS = 30
};

struct arguments {
    const struct command *command;
    struct channel_options connection;
    struct invocation invocation;
    bool json, help, version;
};

static void print_help(FILE *out)
{
    fputs("Usage: epochctl COMMAND [OPTION]...\n\n", out);
    for (const struct command *command = commands; command->name; command++) {
        char usage[64];
        text_format(usage, sizeof usage, "%s %s", command->name, command->arguments);
        fprintf(out, "  %-20s%s\n", usage, command->help);
    }
    fputs("\n"
          "  --json              report in JSON\n"
          "  --all               ls: also damaged and rejected checkpoints\n"
          "  --series NAME       only checkpoints of this series\n"
          "  --user USER         that user's jobs (for root)\n"
          "  --yes               do not ask before deleting or forgetting\n"
          "  --undo              drain: let the node take copies again\n"
          "  --forget            drain: the node is gone for good\n"
          "  --address ADDRESS   a socket, or tcp://HOST:PORT; by default $EPOCHD_ADDRESS\n"
          "  --key-file FILE     for TCP and keygen --user; by default $EPOCHD_KEY_FILE\n"
          "  --timeout SECONDS   give up on a daemon that makes no progress (30)\n"
          "  --version, --help\n\n"
          "Exit status: 0 done, 1 refused or failed, 2 bad usage, 3 no daemon, 4 damage found.\n",
          out);
}

static bool select_user(pb_Selection *selection, const char *name, struct error *error)
{
    const struct passwd *user = getpwnam(name);
    uint64_t uid = user ? user->pw_uid : 0;
    if (!user && !text_to_number(name, UINT32_MAX, &uid))
        return fail(error, ERROR_INVALID, "there is no user \"%s\"", name);
    selection->has_uid = true;
    selection->uid = (uint32_t)uid;
    return true;
}

static bool set_timeout(struct arguments *arguments, const char *text, struct error *error)
{
    uint64_t seconds;
    if (!text_to_number(text, LIMIT_TIMEOUT_SECONDS, &seconds) || seconds == 0)
        return fail(error, ERROR_INVALID, "--timeout takes whole seconds, from 1 to %d",
                    LIMIT_TIMEOUT_SECONDS);
    arguments->connection.timeout_ms = (int64_t)seconds * 1000;
    return true;
}

static bool apply_option(struct arguments *arguments, int option, struct error *error)
{
    pb_Selection *selection = &arguments->invocation.selection;
    switch (option) {
    case 'j':
        return arguments->json = true;
    case 'a':
        return selection->has_set_aside = selection->set_aside = true;
    case 'y':
        return arguments->invocation.yes = true;
    case 'h':
        return arguments->help = true;
    case 'V':
        return arguments->version = true;
    case 'A':
        arguments->connection.address = optarg;
        return true;
    case 'k':
        arguments->connection.key_file = arguments->invocation.key_file = optarg;
        return true;
    case 'U':
    case 'F':
        if (arguments->invocation.duty != pb_Duty_DRAINING)
            return fail(error, ERROR_INVALID, "give one of --undo and --forget");
        arguments->invocation.duty = option == 'U' ? pb_Duty_ACTIVE : pb_Duty_GONE;
        return true;
    case 's':
        selection->has_series = true;
        SET_TEXT(selection->series, optarg);
        return text_check_name(optarg, LIMIT_NAME_BYTES, "the series", error);
    case 'u':
        return select_user(selection, optarg, error);
    case 't':
        return set_timeout(arguments, optarg, error);
    default:
        return fail(error, ERROR_INVALID, "see 'epochctl --help'");
    }
}

static bool select_job(pb_Selection *selection, int count, char **words, struct error *error)
{
    selection->has_job = count > 0;
    selection->has_id = count > 1;
    if (selection->has_job && !rules_check_job_name(words[0], error))
        return false;
    SET_TEXT(selection->job, selection->has_job ? words[0] : "");
    if (selection->has_id && !text_to_number(words[1], UINT64_MAX, &selection->id))
        return fail(error, ERROR_INVALID, "\"%s\" is not a checkpoint's id; `epochctl ls` has them",
                    words[1]);
    return true;
}

static bool choose_command(struct arguments *arguments, int count, char **words,
                           struct error *error)
{
    if (count == 0)
        return fail(error, ERROR_INVALID, "give a command; see 'epochctl --help'");
    const struct command *command = commands;
    while (command->name && strcmp(command->name, words[0]) != 0)
        command++;
    if (!command->name)
        return fail(error, ERROR_INVALID, "there is no command \"%s\"; see 'epochctl --help'",
                    words[0]);
    if (count - 1 < command->fewest_arguments || count - 1 > command->most_arguments)
        return fail(error, ERROR_INVALID, "usage: epochctl %s %s", command->name,
                    command->arguments);
    /* Ignoring it would delete more than was asked for. */
    if (arguments->invocation.selection.has_series && strcmp(command->name, "delete-backup") == 0)
        return fail(error, ERROR_INVALID, "delete-backup takes no --series");
    arguments->command = command;
    arguments->invocation.subject = words[1];
    if (command->about == ABOUT_NODE)
        return text_check_name(words[1], LIMIT_NAME_BYTES, "the node's name", error);
    if (command->about == ABOUT_FILE)
        return text_check_name(words[1], PATH_MAX, "the file's name", error);
    return select_job(&arguments->invocation.selection, count - 1, words + 1, error);
}

static bool parse(struct arguments *arguments, int argc, char **argv, struct error *error)
{
    static const struct option options[] = {
        {"json", no_argument, NULL, 'j'},
        {"all", no_argument, NULL, 'a'},
        {"series", required_argument, NULL, 's'},
        {"user", required_argument, NULL, 'u'},
        {"yes", no_argument, NULL, 'y'},
        {"address", required_argument, NULL, 'A'},
        {"timeout", required_argument, NULL, 't'},
        {"version", no_argument, NULL, 'V'},
        {"key-file", required_argument, NULL, 'k'},
        {"undo", no_argument, NULL, 'U'},
        {"forget", no_argument, NULL, 'F'},
        {"help", no_argument, NULL, 'h'},
        {NULL},
    };
    for (int option; (option = getopt_long(argc, argv, "hy", options, NULL)) != -1;)
        if (!apply_option(arguments, option, error))
            return false;
    return arguments->help || arguments->version ||
           choose_command(arguments, argc - optind, argv + optind, error);
}

static enum exit_code complain(const struct error *error, enum exit_code code)
{
    fprintf(stderr, "epochctl: %s\n", error->text);
    return code;
}

static enum exit_code run(struct arguments *arguments)
{
    struct error error = {ERROR_UNAVAILABLE, "out of memory"};
    struct invocation *invocation = &arguments->invocation;
    arguments->connection.on_message = commands_collect;
    arguments->connection.owner = invocation;
    const struct command *command = arguments->command;
    if (command->about != ABOUT_FILE &&
        !(invocation->channel = channel_open(&arguments->connection, &error)))
        return complain(&error, error.code == ERROR_DENIED ? EXIT_REFUSED : EXIT_NO_DAEMON);

    json_auto_t *report = command->gather(invocation, &error);
    channel_close(invocation->channel);
    if (!report)
        return complain(&error, EXIT_REFUSED);
    if (arguments->json) {
        json_dumpf(report, stdout, JSON_INDENT(2));
        putchar('\n');
    } else {
        command->show(report);
    }
    return command->judge ? command->judge(report) : EXIT_OK;
}

int main(int argc, char **argv)
{
    setlocale(LC_CTYPE, "");
    struct arguments arguments = {.connection.timeout_ms = DEFAULT_TIMEOUT_SECONDS * INT64_C(1000),
                                  .invocation.duty = pb_Duty_DRAINING};
    struct error error;
    if (!parse(&arguments, argc, argv, &error))
        return complain(&error, EXIT_USAGE);

    enum exit_code code = EXIT_OK;
    if (arguments.help)
        print_help(stdout);
    else if (arguments.version)
        puts("epochctl " PACKAGE_VERSION);
    else
        code = run(&arguments);

    if (fflush(stdout) == 0 && !ferror(stdout))
        return code;
    error_set_system(&error, errno, "cannot write the report");
    return complain(&error, EXIT_REFUSED);
}
