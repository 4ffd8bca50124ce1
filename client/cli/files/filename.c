#include "client/cli/files/filename.h"

#include <ctype.h>
#include <fnmatch.h>
#include <string.h>

#include "client/cli/json/field.h"
#include "common/text.h"

#define DIGITS "0123456789"
#define SEPARATORS "-_=. "
#define SHARD_WORDS "rank|shard|part|of|layer|expert|process|worker|consolidated|pp|tp|mp"
#define AGE_WORDS "best|last|latest|final|new|old|prev|previous|current"

bool filename_matches(const char *name, const char *patterns)
{
    while (*patterns) {
        char pattern[NAME_MAX + 1];
        size_t length = strcspn(patterns, "|");
        text_format(pattern, sizeof pattern, "%.*s", (int)length, patterns);
        if (fnmatch(pattern, name, 0) == 0)
            return true;
        patterns += length + (patterns[length] == '|');
    }
    return false;
}

bool filename_any_matches(const json_t *names, const char *patterns)
{
    for (size_t i = 0; i < json_array_size(names); i++)
        if (filename_matches(text_at(names, i), patterns))
            return true;
    return false;
}

bool filename_has_digit(const char *name)
{
    return strpbrk(name, DIGITS);
}

bool filename_looks_temporary(const char *name)
{
    return strcasestr(name, "tmp") || strcasestr(name, "temp") || strcasestr(name, ".part");
}

bool filename_looks_auxiliary(const char *name)
{
    return filename_matches(name, "*.txt|*.log|*.out|*.err|*.md|*.json|*.jsonl|*.yaml|*.yml|*.toml|"
                                  "*.csv|*.tsv|*.png|*.jpg|*.pdf|*.wav|*.mp4|*.py|*.sh|*tfevents*");
}

/* A name is a row of words, whole numbers, metrics such as 0.25, and single other characters. */
struct token {
    enum {
        TOKEN_OTHER,
        TOKEN_WORD,
        TOKEN_NUMBER,
        TOKEN_METRIC,
    } kind;
    const char *start, *end;
    char word[32]; /* in lower case: this one, or the one that leads up to this */
};

static const char *skip_metric(const char *at)
{
    size_t whole = strspn(at, DIGITS);
    size_t fraction = whole && at[whole] == '.' ? strspn(at + whole + 1, DIGITS) : 0;
    return fraction ? at + whole + 1 + fraction : NULL;
}

static bool next_token(struct token *token)
{
    bool keeps_word = token->kind == TOKEN_WORD || (token->kind == TOKEN_OTHER && token->start &&
                                                    strchr(SEPARATORS, *token->start));
    if (!keeps_word)
        token->word[0] = '\0';
    const char *at = token->start = token->end;
    if (skip_metric(at)) {
        token->kind = TOKEN_METRIC;
        token->end = skip_metric(at);
    } else if (isdigit((unsigned char)*at)) {
        token->kind = TOKEN_NUMBER;
        token->end += strspn(at, DIGITS);
    } else if (isalpha((unsigned char)*at)) {
        token->kind = TOKEN_WORD;
        while (isalpha((unsigned char)*token->end))
            token->end++;
        text_format(token->word, sizeof token->word, "%.*s", (int)(token->end - at), at);
        for (char *letter = token->word; *letter; letter++)
            *letter = (char)tolower((unsigned char)*letter);
    } else {
        token->kind = TOKEN_OTHER;
        token->end += *at != '\0';
    }
    return *at != '\0';
}

static bool is_shard(const struct token *token)
{
    return filename_matches(token->word, SHARD_WORDS) || text_after("-of-", token->end);
}

static int64_t *member_for(struct filename_numbers *numbers, const struct token *token,
                           const char *stem)
{
    if (filename_matches(token->word, "epoch|epochs|ep"))
        return &numbers->epoch;
    if (filename_matches(token->word, "step|steps|globalstep|iter|iteration"))
        return &numbers->step;
    if (filename_matches(token->word, "batch"))
        return &numbers->batch;
    if (filename_matches(token->word, "checkpoint|ckpt|chkpt|cp|snapshot"))
        return &numbers->serial;
    if (filename_matches(token->word, "v") && !*token->end)
        return &numbers->version;
    bool leads_metric = *token->end && skip_metric(token->end + 1) && token->start > stem &&
                        strchr(SEPARATORS, token->start[-1]);
    return token->start == stem || leads_metric || filename_matches(token->word, "model|weights")
               ? &numbers->unlabelled
               : NULL;
}

struct filename_numbers filename_read_numbers(const char *name)
{
    struct filename_numbers numbers = {-1, -1, -1, -1, -1, -1};
    char stem[NAME_MAX + 1];
    filename_stem(name, stem);
    bool is_ambiguous = false;
    for (struct token token = {.end = stem}; next_token(&token);) {
        uint64_t number;
        if (token.kind != TOKEN_NUMBER || !text_read_number(token.start, &number))
            continue;
        int64_t *member = is_shard(&token) ? NULL : member_for(&numbers, &token, stem);
        numbers.has_shard |= is_shard(&token);
        is_ambiguous |= member ? *member >= 0 : !*token.word;
        if (member && *member < 0)
            *member = (int64_t)number;
    }
    /* As in ckpt-2-150, or a date: no telling which is which. */
    if (is_ambiguous)
        numbers.serial = numbers.unlabelled = -1;
    return numbers;
}

void filename_stem(const char *name, char stem[NAME_MAX + 1])
{
    text_copy(stem, NAME_MAX + 1, name);
    for (char *dot; (dot = strrchr(stem, '.')) && dot > stem && isalpha((unsigned char)dot[1]);) {
        /* Not the end of model.ckpt-5 or net.epoch3. */
        if (strpbrk(dot, DIGITS) && !filename_matches(dot, ".h5|.hdf5|.t7|.mp4"))
            break;
        *dot = '\0';
    }
}

void filename_pattern(const char *name, char pattern[NAME_MAX + 1])
{
    char stem[NAME_MAX + 1];
    filename_stem(name, stem);
    *pattern = '\0';
    for (struct token token = {.end = stem}; next_token(&token);) {
        bool varies = token.kind == TOKEN_METRIC ||
                      (token.kind == TOKEN_NUMBER && !is_shard(&token)) ||
                      (token.kind == TOKEN_WORD && filename_matches(token.word, AGE_WORDS));
        text_append(pattern, NAME_MAX + 1, "%.*s", varies ? 1 : (int)(token.end - token.start),
                    varies ? "#" : token.start);
    }
}
