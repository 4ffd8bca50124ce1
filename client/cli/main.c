#include <getopt.h>
#include <locale.h>
#include <pwd.h>
#include <stdio.h>

#include "client/cli/commands.h"
#include "epochd.h"
#include "proto/rules.h"
#include "proto/text.h"

enum {
    DEFAULT_TIMEOUT_SECONDS = 30
};

#define COMMON_OPTIONS "jyAkthV"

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
    {"dir", required_argument, NULL, 'd'},
    {"best", no_argument, NULL, 'b'},
    {"tensorflow", no_argument, NULL, 'T'},
    {"prefix", required_argument, NULL, 'p'},
    {"state-file", required_argument, NULL, 'f'},
    {"epoch", required_argument, NULL, 'e'},
    {"step", required_argument, NULL, 'S'},
    {"help", no_argument, NULL, 'h'},
    {NULL},
};

struct arguments {
    const struct command *command;
    struct invocation invocation;
    bool given[UCHAR_MAX + 1]; /* by an option's letter */
};

static void print_help(FILE *out)
{
    fputs("Usage: epochctl COMMAND [OPTION]...\n\n", out);
    for (const struct command *command = commands; command->name; command++) {
        char usage[64];
        text_format(usage, sizeof usage, "%s %s", command->name, command->arguments);
        fprintf(out, "  %-22s%s\n", usage, command->help);
    }
    fputs("\n"
          "  --json                report in JSON\n"
          "  --series NAME         that series, and not all of them or the backup\n"
          "  --user USER           that user's jobs (for root)\n"
          "  --yes                 do not ask before deleting, replacing or forgetting\n"
          "  --all                 ls: also damaged and rejected checkpoints\n"
          "  --dir DIR             ls: the checkpoints that another tool wrote there\n"
          "  --best                export: the best, by the series' policy\n"
          "  --tensorflow          export: add it to the TensorFlow directory PATH\n"
          "  --prefix NAME         export: under this name there\n"
          "  --state-file NAME     TensorFlow's state file, if it is not \"checkpoint\"\n"
          "  --epoch N, --step N   import: its position, each counted from 0\n"
          "  --undo                drain: let the node take copies again\n"
          "  --forget              drain: the node is gone for good\n"
          "  --address ADDRESS     a socket, or tcp://HOST:PORT; by default $EPOCHD_ADDRESS\n"
          "  --key-file FILE       for TCP and keygen --user; by default $EPOCHD_KEY_FILE\n"
          "  --timeout SECONDS     without progress (30); for backup and stop (600), and wait "
          "(none)\n"
          "  --version, --help\n\n"
          "Exit status: 0 done, 1 refused or failed, 2 bad usage, 3 no daemon, 4 damage found,\n"
          "5 the job did not save in time, 6 the job has finished.\n",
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
    arguments->invocation.connection.timeout_ms = arguments->invocation.wait_ms =
        (int64_t)seconds * 1000;
    return true;
}

static bool set_counter(int64_t *counter, const char *text, struct error *error)
{
    uint64_t number;
    if (!text_to_number(text, INT64_MAX - 1, &number))
        return fail(error, ERROR_INVALID, "\"%s\" is not an epoch or a step; count from 0", text);
    *counter = (int64_t)number;
    return true;
}

static bool check_file_name(const char *name, const char *what, struct error *error)
{
    return text_check_name(name, NAME_MAX, what, error) &&
           (!strchr(name, '/') || fail(error, ERROR_INVALID, "%s takes a name, not a path", what));
}

static bool apply_option(struct arguments *arguments, int option, struct error *error)
{
    struct invocation *invocation = &arguments->invocation;
    pb_Selection *selection = &invocation->selection;
    arguments->given[option] = true;
    switch (option) {
    case 'a':
        return selection->has_set_aside = selection->set_aside = true;
    case 'y':
        return invocation->yes = true;
    case 'b':
        return invocation->best = true;
    case 'T':
        return invocation->tensorflow = true;
    case 'A':
        invocation->connection.address = optarg;
        return true;
    case 'k':
        invocation->connection.key_file = optarg;
        return true;
    case 'd':
        invocation->path = optarg;
        return true;
    case 'p':
        invocation->prefix = optarg;
        return true;
    case 'f':
        return check_file_name(invocation->state_file = optarg, "--state-file", error);
    case 'e':
        return set_counter(&invocation->epoch, optarg, error);
    case 'S':
        return set_counter(&invocation->step, optarg, error);
    case 'U':
    case 'F':
        if (invocation->duty != pb_Duty_DRAINING)
            return fail(error, ERROR_INVALID, "give one of --undo and --forget");
        invocation->duty = option == 'U' ? pb_Duty_ACTIVE : pb_Duty_GONE;
        return true;
    case 's':
        selection->has_series = true;
        SET_TEXT(selection->series, optarg);
        return rules_check_series_name(optarg, error);
    case 'u':
        return select_user(selection, optarg, error);
    case 't':
        return set_timeout(arguments, optarg, error);
    default:
        return option != '?' || fail(error, ERROR_INVALID, "see 'epochctl --help'");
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

/* To ignore one could be to delete more than was asked for. */
static bool check_options(const struct arguments *arguments, struct error *error)
{
    const struct command *command = arguments->command;
    for (const struct option *option = options; option->name; option++)
        if (arguments->given[option->val] && !strchr(COMMON_OPTIONS, option->val) &&
            !strchr(command->options, option->val))
            return fail(error, ERROR_INVALID, "%s takes no --%s", command->name, option->name);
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
    if (arguments->given['d'] && strcmp(command->name, list_directory_command.name) == 0)
        command = &list_directory_command;
    if (count - 1 < command->fewest_arguments || count - 1 > command->most_arguments)
        return fail(error, ERROR_INVALID, "usage: epochctl %s %s", command->name,
                    command->arguments);
    arguments->command = command;
    arguments->invocation.subject = words[1];
    if (!check_options(arguments, error))
        return false;
    if (command->about == ABOUT_NODE)
        return text_check_name(words[1], LIMIT_NAME_BYTES, "the node's name", error);
    if (command->about == ABOUT_FILE)
        return count == 1 || text_check_name(words[1], PATH_MAX, "the file's name", error);
    if (command->about == ABOUT_JOB_AND_PATH)
        arguments->invocation.path = words[--count];
    return select_job(&arguments->invocation.selection, count - 1, words + 1, error);
}

static bool parse(struct arguments *arguments, int argc, char **argv, struct error *error)
{
    for (int option; (option = getopt_long(argc, argv, "hy", options, NULL)) != -1;)
        if (!apply_option(arguments, option, error))
            return false;
    return arguments->given['h'] || arguments->given['V'] ||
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
    invocation->connection.on_message = commands_collect;
    invocation->connection.owner = invocation;
    const struct command *command = arguments->command;
    if (command->about != ABOUT_FILE &&
        !(invocation->channel = channel_open(&invocation->connection, &error)))
        return complain(&error, error.code == ERROR_DENIED ? EXIT_REFUSED : EXIT_NO_DAEMON);

    json_auto_t *report = command->gather(invocation, &error);
    channel_close(invocation->channel);
    if (!report)
        return complain(&error, invocation->failure);
    if (arguments->given['j']) {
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
    struct arguments arguments = {
        .invocation = {.connection.timeout_ms = DEFAULT_TIMEOUT_SECONDS * INT64_C(1000),
                       .duty = pb_Duty_DRAINING,
                       .epoch = EPOCHD_UNSET,
                       .step = EPOCHD_UNSET,
                       .failure = EXIT_REFUSED}};
    struct error error;
    if (!parse(&arguments, argc, argv, &error))
        return complain(&error, EXIT_USAGE);

    enum exit_code code = EXIT_OK;
    if (arguments.given['h'])
        print_help(stdout);
    else if (arguments.given['V'])
        puts("epochctl " PACKAGE_VERSION);
    else
        code = run(&arguments);

    if (fflush(stdout) == 0 && !ferror(stdout))
        return code;
    error_set_system(&error, errno, "cannot write the report");
    return complain(&error, EXIT_REFUSED);
}
