#include "client/cli/arguments.h"

#include <getopt.h>
#include <pwd.h>
#include <string.h>

#include "common/rules.h"
#include "common/scope.h"
#include "common/suggest.h"
#include "common/text.h"
#include "epochd.h"

enum {
    DEFAULT_TIMEOUT_SECONDS = 30
};

const struct flag flags[] = {
    {"series", 's', "NAME", "that series, and not all of them or the backup"},
    {"user", 'u', "USER", "act for that user, by name or uid"},
    {"yes", 'y', NULL, "do not ask first"},
    {"all", 'a', NULL, "also damaged and rejected checkpoints"},
    {"dir", 'd', "DIR", "the checkpoints that another tool wrote there"},
    {"best", 'b', NULL, "the best, by the series' policy"},
    {"tensorflow", 'T', NULL, "add it to the TensorFlow directory PATH"},
    {"prefix", 'p', "NAME", "with --tensorflow, under this name"},
    {"state-file", 'f', "NAME", "TensorFlow's state file, if it is not \"checkpoint\""},
    {"epoch", 'e', "N", "the epoch that it was saved in, from 0"},
    {"step", 'S', "N", "and the last finished step, from 0"},
    {"stage", 'G', "N", "the stage of the program that resumes it, from 0"},
    {"as-one", 'o', NULL, "the directory is one checkpoint, though it looks like several"},
    {"undo", 'U', NULL, "let the node take copies again"},
    {"forget", 'F', NULL, "give up a node that is down, and all that it held"},
    {"new-archive", 'N', NULL, "use the archive that this node now has, or none"},
    {"json", 'j', NULL, "report in JSON"},
    {"address", 'A', "ADDRESS", "a socket, or tcp://HOST:PORT; by default $EPOCHD_ADDRESS"},
    {"key-file", 'k', "FILE", "the key for TCP; by default $EPOCHD_KEY_FILE"},
    {"timeout", 't', "SECONDS", "give up after so long without progress; usually 30"},
    {"help", 'h', NULL, "describe epochctl, or one command"},
    {"version", 'V', NULL, "print the version"},
    {NULL},
};

static bool suits_all(const struct flag *flag)
{
    return strchr("jAkthV", flag->letter);
}

bool flag_suits(const struct flag *flag, const struct command *command)
{
    return suits_all(flag) || (command && strchr(command->options, flag->letter));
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
    return rules_check_name(name, NAME_MAX, what, error) &&
           (!strchr(name, '/') || fail(error, ERROR_INVALID, "%s takes a name, not a path", what));
}

static bool apply_option(struct arguments *arguments, int option, struct error *error)
{
    struct invocation *invocation = &arguments->invocation;
    pb_Selection *selection = &invocation->selection;
    arguments->given[option] = true;
    switch (option) {
    case 'a':
        return selection->has_include_unusable = selection->include_unusable = true;
    case 'j':
        return invocation->json = true;
    case 'y':
        return invocation->yes = true;
    case 'b':
        return invocation->best = true;
    case 'T':
        return invocation->tensorflow = true;
    case 'o':
        return invocation->as_one = true;
    case 'N':
        return invocation->new_archive = true;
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
    case 'G':
        return set_counter(&invocation->stage, optarg, error);
    case 'U':
    case 'F':
        if (invocation->mode != pb_NodeMode_DRAINING)
            return fail(error, ERROR_INVALID, "give one of --undo and --forget");
        invocation->mode = option == 'U' ? pb_NodeMode_ACTIVE : pb_NodeMode_GONE;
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
        return true;
    }
}

/* Appends the name that was probably meant, or else where to look. */
static bool fail_with_hint(const char *meant, const char *prefix, struct error *error)
{
    if (meant)
        return fail(error, ERROR_INVALID, "%s; did you mean %s%s?", error->text, prefix, meant);
    return fail(error, ERROR_INVALID, "%s; see `epochctl --help`", error->text);
}

static bool refuse_option(int option, const char *word, struct error *error)
{
    if (option == ':')
        return fail(error, ERROR_INVALID, "%s needs a value", word);
    char name[LIMIT_NAME_BYTES];
    text_format(name, sizeof name, "%.*s", (int)strcspn(word, "="), word);
    bool is_long = text_after("--", name);
    struct suggestion suggestion = {is_long ? name + 2 : ""};
    for (const struct flag *flag = flags; flag->name; flag++) {
        if (is_long && optopt == flag->letter)
            return fail(error, ERROR_INVALID, "--%s takes no value", flag->name);
        suggestion_consider(&suggestion, flag->name);
    }
    if (optopt)
        text_format(name, sizeof name, "-%c", optopt);
    error_set(error, ERROR_INVALID, "there is no option %s", name);
    return fail_with_hint(optopt ? NULL : suggestion.best, "--", error);
}

bool arguments_read_options(struct arguments *arguments, int argc, char **argv, struct error *error)
{
    *arguments = (struct arguments){
        .invocation = {.connection.timeout_ms = DEFAULT_TIMEOUT_SECONDS * INT64_C(1000),
                       .mode = pb_NodeMode_DRAINING,
                       .epoch = EPOCHD_UNSET,
                       .step = EPOCHD_UNSET,
                       .stage = EPOCHD_UNSET,
                       .failure = EXIT_REFUSED}};
    struct option options[COUNT_OF(flags)] = {0};
    for (size_t i = 0; flags[i].name; i++)
        options[i] = (struct option){
            flags[i].name, flags[i].value ? required_argument : no_argument, NULL, flags[i].letter};
    optind = 0;
    for (int option; (option = getopt_long(argc, argv, ":hy", options, NULL)) != -1;) {
        if (option == '?' || option == ':')
            return refuse_option(option, argv[optind - 1], error);
        if (!apply_option(arguments, option, error))
            return false;
    }
    arguments->words = argv + optind;
    arguments->count = argc - optind;
    return true;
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

/* To ignore one could be to delete more than was asked for. A needless --yes does no harm. */
static bool check_options(const struct arguments *arguments, struct error *error)
{
    const struct command *command = arguments->invocation.command;
    const bool *given = arguments->given;
    for (const struct flag *flag = flags; flag->name; flag++)
        if (given[(int)flag->letter] && flag->letter != 'y' && !flag_suits(flag, command))
            return fail(error, ERROR_INVALID, "%s takes no --%s; see `epochctl %s --help`",
                        command->name, flag->name, command->name);
    if (command->gather == command_ls && given['f'])
        return fail(error, ERROR_INVALID, "--state-file goes with --dir");
    if (command->gather == command_export && !given['T'] && (given['p'] || given['f']))
        return fail(error, ERROR_INVALID, "--prefix and --state-file go with --tensorflow");
    if (given['o'] && given['f'])
        return fail(error, ERROR_INVALID, "give --as-one or --state-file, not both");
    return !given['b'] || !arguments->invocation.selection.has_id ||
           fail(error, ERROR_INVALID, "give an id or --best, not both");
}

static bool refuse_command(const char *word, struct error *error)
{
    /* What other tools call them. */
    static const char *const synonyms[][2] = {
        {"list", "ls"},       {"ps", "jobs"},   {"df", "status"},    {"du", "status"},
        {"describe", "show"}, {"info", "show"}, {"delete", "rm"},    {"remove", "rm"},
        {"save", "backup"},   {"watch", "top"}, {"check", "verify"}, {"restore", "rollback"}};
    struct suggestion suggestion = {word};
    for (const struct command *command = commands; command->name; command++)
        suggestion_consider(&suggestion, command->name);
    for (size_t i = 0; i < COUNT_OF(synonyms); i++)
        if (strcmp(word, synonyms[i][0]) == 0)
            suggestion.best = synonyms[i][1];
    error_set(error, ERROR_INVALID, "there is no command \"%s\"", word);
    return fail_with_hint(suggestion.best, "", error);
}

static bool read_subject(struct invocation *invocation, int count, char **words,
                         struct error *error)
{
    const struct command *command = invocation->command;
    if (count < command->fewest_arguments || count > command->most_arguments)
        return fail(error, ERROR_INVALID, "usage: epochctl %s%s%s; see `epochctl %s --help`",
                    command->name, *command->arguments ? " " : "", command->arguments,
                    command->name);
    invocation->subject = count ? words[0] : NULL;
    if (command->about == ABOUT_NODE)
        return rules_check_name(words[0], LIMIT_NAME_BYTES, "the node's name", error);
    if (command->about == ABOUT_FILE)
        return count == 0 || rules_check_name(words[0], PATH_MAX, "the file's name", error);
    if (command->about == ABOUT_JOB_AND_PATH)
        invocation->path = words[--count];
    return select_job(&invocation->selection, count, words, error);
}

bool arguments_read_words(struct arguments *arguments, struct error *error)
{
    struct invocation *invocation = &arguments->invocation;
    char **words = arguments->words;
    int count = arguments->count;
    if (count > 0 && strcmp(words[0], "help") == 0) {
        arguments->given['h'] = true;
        words++;
        count--;
    }
    if (count > 0 && !(invocation->command = commands_find(words[0])))
        return refuse_command(words[0], error);
    if (arguments->given['h'] || arguments->given['V'])
        return true;
    if (!invocation->command)
        return fail(error, ERROR_INVALID, "give a command; see `epochctl --help`");
    if (arguments->given['d'] && invocation->command->gather == command_ls)
        invocation->command = &list_directory_command;
    return read_subject(invocation, count - 1, words + 1, error) && check_options(arguments, error);
}
