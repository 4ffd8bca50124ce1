#include "client/cli/complete.h"

#include <ctype.h>
#include <pwd.h>
#include <stdio.h>

#include "client/cli/arguments.h"
#include "client/cli/json/field.h"
#include "client/cli/results/result.h"
#include "client/cli/terminal/format.h"
#include "common/rules.h"
#include "common/scope.h"
#include "common/text.h"

enum {
    MAX_WORDS = 64,
    /* A key must not hang for long on a daemon that does. */
    PATIENCE_MS = 500,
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
static void offer_from(const struct line *line, struct invocation *invocation, gatherer *gather,
                       const char *key)
{
    struct error ignored;
    invocation->connection.timeout_ms = PATIENCE_MS;
    invocation->connection.on_message = collect_quietly;
    invocation->connection.owner = invocation;
    if (!(invocation->channel = channel_open(&invocation->connection, &ignored)))
        return;
    json_auto_t *rows = gather(invocation, &ignored);
    channel_close(invocation->channel);
    for (size_t i = 0; i < json_array_size(rows); i++)
        offer(line, format_plain(json_object_get(json_array_get(rows, i), key)).text);
}

static void offer_from_job(const struct line *line, struct arguments *arguments, const char *key)
{
    pb_Selection *selection = &arguments->invocation.selection;
    if (arguments->count < 2)
        return;
    selection->has_job = selection->has_include_unusable = selection->include_unusable = true;
    SET_TEXT(selection->job, arguments->words[1]);
    offer_from(line, &arguments->invocation, command_ls, key);
}

/* Without --user, a command acts on the caller's job, though root would be shown everybody's. */
static void offer_jobs(const struct line *line, struct invocation *invocation)
{
    if (!invocation->selection.has_uid)
        invocation->selection = (pb_Selection){.has_uid = true, .uid = geteuid()};
    offer_from(line, invocation, command_jobs, "name");
}

static enum completion offer_value(const struct line *line, struct arguments *arguments,
                                   const struct flag *flag)
{
    if (flag->letter == 's')
        offer_from_job(line, arguments, "series");
    for (const struct passwd *user; flag->letter == 'u' && (user = getpwent());)
        offer(line, user->pw_name);
    return flag->letter == 'd'          ? COMPLETION_DIRECTORIES
           : strchr("Ak", flag->letter) ? COMPLETION_FILES
                                        : COMPLETION_WORDS;
}

/* An export's second argument is an id or a path, and only its first character can tell. */
static bool is_path(const struct line *line, const struct command *command, int place)
{
    if (command->about != ABOUT_JOB_AND_PATH || place == 1)
        return command->about == ABOUT_FILE;
    return place == command->most_arguments || !isdigit((unsigned char)*line->typed);
}

static enum completion offer_argument(const struct line *line, struct arguments *arguments,
                                      const struct command *command)
{
    int place = arguments->count;
    if (place > command->most_arguments || arguments->given['d'])
        return COMPLETION_WORDS;
    if (is_path(line, command, place))
        return COMPLETION_FILES;
    if (command->about == ABOUT_NODE)
        offer_from(line, &arguments->invocation, command_nodes, "name");
    else if (place == 1)
        offer_jobs(line, &arguments->invocation);
    else
        offer_from_job(line, arguments, "id");
    return COMPLETION_WORDS;
}

/* The option whose value is being typed, if any. It is taken out of the line. */
static const struct flag *take_open_flag(struct line *line)
{
    const char *before = text_after("--", line->words[line->count - 1]);
    const char *last = text_after("--", line->typed);
    for (const struct flag *flag = flags; flag->name; flag++) {
        const char *rest = last ? text_after(flag->name, last) : NULL;
        if (flag->value && rest && *rest == '=') {
            line->typed = rest + 1;
            return flag;
        }
        if (flag->value && before && line->count > 1 && strcmp(before, flag->name) == 0) {
            line->count--;
            return flag;
        }
    }
    return NULL;
}

enum completion complete(const char *text, const char *breaks)
{
    scoped_memory char *storage = malloc(strlen(text) + 1);
    struct line line = {0};
    if (!storage || !split(&line, text, breaks, storage))
        return COMPLETION_WORDS;
    const struct flag *open_flag = take_open_flag(&line);
    bool options_ended = false;
    for (int i = 1; i < line.count; i++)
        options_ended |= strcmp(line.words[i], "--") == 0;
    struct arguments arguments;
    if (!arguments_read_options(&arguments, line.count, line.words, &(struct error){0}))
        return COMPLETION_WORDS;
    if (open_flag)
        return offer_value(&line, &arguments, open_flag);

    const struct command *command = arguments.count ? commands_find(arguments.words[0]) : NULL;
    if (*line.typed == '-' && !options_ended) {
        for (const struct flag *flag = flags; flag->name; flag++)
            if (flag_suits(flag, command))
                offer(&line, cell_of(STYLE_PLAIN, "--%s", flag->name).text);
    } else if (command) {
        return offer_argument(&line, &arguments, command);
    } else if (arguments.count == 0 || strcmp(arguments.words[arguments.count - 1], "help") == 0) {
        for (command = commands; command->name; command++)
            offer(&line, command->name);
    }
    return COMPLETION_WORDS;
}
