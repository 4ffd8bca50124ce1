#include "client/cli/completion.h"

#include <ctype.h>
#include <pwd.h>
#include <stdio.h>

#include "client/cli/arguments.h"
#include "client/cli/command_table.h"
#include "client/cli/commands/command.h"
#include "client/cli/invocation/options.h"
#include "client/cli/invocation/requests.h"
#include "client/cli/results/reply_rows.h"
#include "client/cli/views/format.h"
#include "client/lib/connection/channel.h"
#include "common/rules.h"
#include "common/scope.h"
#include "common/text.h"

enum {
    MAX_WORDS = 64,
    /* The Tab key must not hang on a daemon that does not answer. */
    TIMEOUT_MS = 500,
};

/* A line, as the shell would split it. */
struct line {
    char *words[MAX_WORDS + 1];
    int count;         /* of those before the last */
    const char *typed; /* the last, or what follows its --option= */
    const char *tail;  /* the end of the line, which bash replaces */
    char quote;        /* one that is open */
    bool escaping;     /* it ends in a backslash */
};

static bool needs_escape_in_double_quotes(char c)
{
    return strchr("$`\"\\", c);
}

/* Whether the character is only there to quote others. */
static bool take_quoting(struct line *line, const char *at)
{
    if (line->escaping)
        return line->escaping = false;
    if (*at == '\\' &&
        (!line->quote || (line->quote == '"' && needs_escape_in_double_quotes(at[1]))))
        return line->escaping = true;
    if (line->quote ? *at != line->quote : !strchr("'\"", *at))
        return false;
    line->quote = (char)(line->quote ? '\0' : *at);
    line->tail = at + 1;
    return true;
}

/* `to` gets the words, and is as large as the text. */
static bool split(struct line *line, const char *text, const char *breaks, char *to)
{
    const char *after_break = text;
    bool in_word = false;
    line->words[0] = to;
    for (const char *at = text; *at && line->count < MAX_WORDS; at++) {
        bool is_plain = !line->quote && !line->escaping;
        bool is_space = is_plain && isspace((unsigned char)*at);
        if (is_space && in_word) {
            *to++ = '\0';
            line->words[++line->count] = to;
        }
        in_word = !is_space;
        if (take_quoting(line, at))
            continue;
        if (in_word)
            *to++ = *at;
        /* Readline keeps these two with the word that they begin. */
        if (is_space || (is_plain && strchr(breaks, *at)))
            after_break = at + !strchr("$@", *at);
    }
    *to = '\0';
    line->typed = line->words[line->count];
    line->tail = line->quote ? line->tail : after_break;
    return line->count > 0 && line->count < MAX_WORDS;
}

static void put_quoted(char c, char quote)
{
    bool is_harmless =
        !isascii((unsigned char)c) || isalnum((unsigned char)c) || strchr("-_./,+%", c);
    if (quote ? quote == '"' && needs_escape_in_double_quotes(c) : !is_harmless)
        printf("\\%c", c);
    else if (quote && c == (quote == '"' ? '!' : '\''))
        printf("%c\\%c%c", quote, c, quote); /* it can only be escaped outside the quotes */
    else
        putchar(c);
}

/* What was typed stays as it is. Readline merges the quotes at both ends with those it has. */
static void offer(const struct line *line, const char *word)
{
    size_t length = strlen(line->typed);
    if (strncmp(word, line->typed, length) != 0 ||
        !rules_check_name(word, LIMIT_JOB_NAME_BYTES, "", &(struct error){0}))
        return;
    /* A last backslash is what several names had in common. Each brings its own. */
    const char quote[] = {line->quote, '\0'};
    printf("%s%.*s", quote, (int)strlen(line->tail) - line->escaping, line->tail);
    for (const char *rest = word + length; *rest; rest++)
        put_quoted(*rest, line->quote);
    puts(quote);
}

static void collect_quietly(void *invocation, const pb_Reply *message)
{
    reply_rows_add(((struct invocation *)invocation)->rows, message);
}

/* Offers that field of each row. A failure only means that there is nothing to offer. */
static void offer_from(const struct line *line, struct invocation *invocation, requester *request,
                       const char *key)
{
    struct error ignored;
    invocation->connection.timeout_ms = TIMEOUT_MS;
    invocation->connection.reach = REACH_RUNNING;
    invocation->connection.on_message = collect_quietly;
    invocation->connection.owner = invocation;
    if (!(invocation->channel = channel_open(&invocation->connection, &ignored)))
        return;
    json_auto_t *rows = request(invocation, &ignored);
    channel_close(invocation->channel);
    for (size_t i = 0; i < json_array_size(rows); i++)
        offer(line, format_plain(json_object_get(json_array_get(rows, i), key)).text);
}

static void offer_from_job(const struct line *line, struct arguments *arguments, const char *key)
{
    pb_Selection *selection = &arguments->invocation.selection;
    if (arguments->word_count < 2)
        return;
    invocation_include_unusable(&arguments->invocation);
    selection->has_job = true;
    SET_TEXT(selection->job, arguments->words[1]);
    offer_from(line, &arguments->invocation, requests_checkpoints, key);
}

/* Without --user, a command acts on the caller's job, though root would be shown everybody's. */
static void offer_jobs(const struct line *line, struct invocation *invocation)
{
    if (!invocation->selection.has_uid)
        invocation->selection = (pb_Selection){.has_uid = true, .uid = geteuid()};
    offer_from(line, invocation, requests_jobs, "name");
}

static enum completion offer_value(const struct line *line, struct arguments *arguments,
                                   enum option_id option)
{
    switch (option) {
    case OPTION_SERIES:
        offer_from_job(line, arguments, "series");
        return COMPLETION_WORDS;
    case OPTION_USER:
        for (const struct passwd *user; (user = getpwent());)
            offer(line, user->pw_name);
        return COMPLETION_WORDS;
    case OPTION_DIR:
    case OPTION_ARCHIVE:
    case OPTION_STATE_DIR:
        return COMPLETION_DIRECTORIES;
    case OPTION_ADDRESS:
    case OPTION_CONFIG:
    case OPTION_KEY_FILE:
        return COMPLETION_FILES;
    default:
        return COMPLETION_WORDS;
    }
}

/* An export's second argument is an id or a path, and only its first character can tell. */
static bool is_path(const struct line *line, const struct command *command, int argument_number)
{
    if (command->subject != SUBJECT_JOB_AND_PATH || argument_number == 1)
        return command->subject == SUBJECT_FILE || command->subject == SUBJECT_COMMAND;
    return argument_number == command->max_arguments || !isdigit((unsigned char)*line->typed);
}

static enum completion offer_argument(const struct line *line, struct arguments *arguments,
                                      const struct command *command)
{
    int argument_number = arguments->word_count;
    if (argument_number > command->max_arguments || arguments->given[OPTION_DIR])
        return COMPLETION_WORDS;
    if (is_path(line, command, argument_number))
        return COMPLETION_FILES;
    if (command->subject == SUBJECT_NODE)
        offer_from(line, &arguments->invocation, requests_nodes, "name");
    else if (argument_number != 2 || command->subject == SUBJECT_PATTERNS ||
             command->needs_running_job ||
             (command->subject == SUBJECT_JOBS && *line->typed &&
              !isdigit((unsigned char)*line->typed)))
        offer_jobs(line, &arguments->invocation);
    else
        offer_from_job(line, arguments, "id");
    return COMPLETION_WORDS;
}

/* The option whose value is being typed, if any. It is taken out of the line. */
static enum option_id take_open_option(struct line *line)
{
    const char *before = text_after("--", line->words[line->count - 1]);
    const char *last = text_after("--", line->typed);
    for (enum option_id option = OPTION_FIRST; option < OPTION_COUNT; option++) {
        const struct option_spec *spec = &option_specs[option];
        const char *rest = last ? text_after(spec->name, last) : NULL;
        if (spec->value && rest && *rest == '=') {
            line->typed = rest + 1;
            return option;
        }
        if (spec->value && before && line->count > 1 && strcmp(before, spec->name) == 0) {
            line->count--;
            return option;
        }
    }
    return OPTION_NONE;
}

enum completion completion_print(const char *text, const char *breaks)
{
    scoped_memory char *storage = malloc(strlen(text) + 1);
    struct line line = {0};
    if (!storage || !split(&line, text, breaks, storage))
        return COMPLETION_WORDS;
    enum option_id open_option = take_open_option(&line);
    bool options_ended = false;
    for (int i = 1; i < line.count; i++)
        options_ended |= strcmp(line.words[i], "--") == 0;
    struct arguments arguments;
    if (!arguments_read_options(&arguments, line.count, line.words, &(struct error){0}))
        return COMPLETION_WORDS;
    if (open_option)
        return offer_value(&line, &arguments, open_option);

    const struct command *command =
        arguments.word_count ? command_table_find(arguments.words[0]) : NULL;
    if (*line.typed == '-' && !options_ended) {
        for (enum option_id option = OPTION_FIRST; option < OPTION_COUNT; option++)
            if (command_takes_option(command, option))
                offer(&line, cell_of(STYLE_PLAIN, "--%s", option_specs[option].name).text);
    } else if (command) {
        return offer_argument(&line, &arguments, command);
    } else if (arguments.word_count == 0 ||
               strcmp(arguments.words[arguments.word_count - 1], "help") == 0) {
        for (size_t i = 0; command_table[i]; i++)
            offer(&line, command_table[i]->name);
    }
    return COMPLETION_WORDS;
}
