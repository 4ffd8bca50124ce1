#include "client/cli/arguments.h"

#include <getopt.h>
#include <limits.h>
#include <string.h>

#include "client/cli/command_table.h"
#include "common/rules.h"
#include "common/suggest.h"

enum {
    /* getopt_long() gives this plus the id for a long option, so that none is taken for a letter.
     */
    LONG_OPTION_BASE = UCHAR_MAX + 1
};

/* Appends the name that was probably meant, or else where to look. */
static bool fail_with_hint(const char *meant, const char *prefix, struct error *error)
{
    if (meant)
        return fail(error, ERROR_INVALID, "%s; did you mean %s%s?", error->text, prefix, meant);
    return fail(error, ERROR_INVALID, "%s; see `epochctl --help`", error->text);
}

/* `word` is the last that getopt_long() has read to its end. */
static bool refuse_option(const char *word, struct error *error)
{
    if (optopt > LONG_OPTION_BASE)
        return fail(error, ERROR_INVALID, "--%s takes no value",
                    option_specs[optopt - LONG_OPTION_BASE].name);
    if (optopt) {
        error_set(error, ERROR_INVALID, "there is no option -%c", optopt);
        return fail_with_hint(NULL, "", error);
    }
    char name[LIMIT_NAME_BYTES];
    text_format(name, sizeof name, "%.*s", (int)strcspn(word, "="), word);
    struct suggestion suggestion = {name + strlen("--")};
    for (enum option_id option = OPTION_FIRST; option < OPTION_COUNT; option++)
        suggestion_consider(&suggestion, option_specs[option].name);
    error_set(error, ERROR_INVALID, "there is no option %s", name);
    return fail_with_hint(suggestion.best, "--", error);
}

static bool hint_at_dashes(const struct arguments *arguments, char **argv, struct error *error)
{
    return strcmp(argv[1], "run") == 0 && arguments->words_after_dashes == 0 &&
           fail(error, ERROR_INVALID, "%s. The command to run goes after \"--\"", error->text);
}

static enum option_id option_of(int code)
{
    if (code == 'h')
        return OPTION_HELP;
    return code == 'y' ? OPTION_YES : (enum option_id)(code - LONG_OPTION_BASE);
}

bool arguments_read_options(struct arguments *arguments, int argc, char **argv, struct error *error)
{
    *arguments = (struct arguments){.invocation = options_defaults()};
    struct option long_options[OPTION_COUNT] = {0};
    for (int id = OPTION_FIRST; id < OPTION_COUNT; id++)
        long_options[id - OPTION_FIRST] = (struct option){
            option_specs[id].name, option_specs[id].value ? required_argument : no_argument, NULL,
            LONG_OPTION_BASE + id};
    for (int i = argc - 1; i > 0; i--)
        if (strcmp(argv[i], "--") == 0)
            arguments->words_after_dashes = argc - i - 1;
    optind = 0;
    for (int code; (code = getopt_long(argc, argv, ":hy", long_options, NULL)) != -1;) {
        if (code == ':')
            return fail(error, ERROR_INVALID, "%s needs a value", argv[optind - 1]);
        if (code == '?')
            return refuse_option(argv[optind - 1], error) || hint_at_dashes(arguments, argv, error);
        arguments->given[option_of(code)] = true;
        if (!options_apply(&arguments->invocation, option_of(code), optarg, error))
            return false;
    }
    arguments->words = argv + optind;
    arguments->word_count = argc - optind;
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

static bool select_jobs(const struct command *command, struct invocation *invocation, int count,
                        char **words, struct error *error)
{
    invocation->names = words;
    invocation->name_count = count;
    for (int i = 0; i < count; i++)
        if (!rules_check_job_name(words[i], error))
            return false;
    return command->subject == SUBJECT_PATTERNS ||
           select_job(&invocation->selection, 1, words, error);
}

/* To ignore one could be to delete more than was asked for. A needless --yes does no harm. */
static bool check_options(const struct arguments *arguments, struct error *error)
{
    const struct command *command = arguments->command;
    for (enum option_id option = OPTION_FIRST; option < OPTION_COUNT; option++)
        if (arguments->given[option] && option != OPTION_YES &&
            !command_takes_option(command, option))
            return fail(error, ERROR_INVALID, "%s takes no --%s; see `epochctl %s --help`",
                        command->name, option_specs[option].name, command->name);
    return !command->check_options || command->check_options(&arguments->invocation, error);
}

static bool read_subject(const struct command *command, struct invocation *invocation, int count,
                         char **words, struct error *error)
{
    if (count < command->min_arguments || count > command->max_arguments)
        return fail(error, ERROR_INVALID, "usage: epochctl %s%s%s; see `epochctl %s --help`",
                    command->name, *command->usage ? " " : "", command->usage, command->name);
    invocation->subject = count ? words[0] : NULL;
    if (command->subject == SUBJECT_COMMAND) {
        invocation->run.command = words;
        return true;
    }
    if (command->subject == SUBJECT_NODE)
        return rules_check_name(words[0], LIMIT_NAME_BYTES, "the node's name", error);
    if (command->subject == SUBJECT_FILE)
        return count == 0 || rules_check_name(words[0], PATH_MAX, "the file's name", error);
    uint64_t id;
    bool has_id =
        count == 2 && !command->needs_running_job && text_to_number(words[1], UINT64_MAX, &id);
    if (command->subject == SUBJECT_PATTERNS || (command->subject == SUBJECT_JOBS && !has_id))
        return select_jobs(command, invocation, count, words, error);
    if (command->subject == SUBJECT_JOB_AND_PATH)
        invocation->path = words[--count];
    return select_job(&invocation->selection, count, words, error);
}

bool arguments_read_words(struct arguments *arguments, struct error *error)
{
    char **words = arguments->words;
    int count = arguments->word_count;
    if (count > 0 && strcmp(words[0], "help") == 0) {
        arguments->given[OPTION_HELP] = true;
        words++;
        count--;
    }
    if (count > 0 && !(arguments->command = command_table_find(words[0]))) {
        error_set(error, ERROR_INVALID, "there is no command \"%s\"", words[0]);
        return fail_with_hint(command_table_suggest(words[0]), "", error);
    }
    if (arguments->given[OPTION_HELP] || arguments->given[OPTION_VERSION])
        return true;
    if (!arguments->command)
        return fail(error, ERROR_INVALID, "give a command; see `epochctl --help`");
    if (arguments->given[OPTION_DIR] && arguments->command->with_dir)
        arguments->command = arguments->command->with_dir;
    /* We would take those of its options that have the names of ours. */
    if (arguments->command->subject == SUBJECT_COMMAND &&
        count - 1 != arguments->words_after_dashes)
        return fail(
            error, ERROR_INVALID,
            "the command to run goes after \"--\", as in `epochctl run -- python train.py`");
    return read_subject(arguments->command, &arguments->invocation, count - 1, words + 1, error) &&
           check_options(arguments, error);
}
