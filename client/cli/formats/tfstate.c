#include "client/cli/formats/tfstate.h"

#include <ctype.h>
#include <stdio.h>
#include <string.h>
#include <strings.h>
#include <time.h>

#include "client/cli/json/field.h"
#include "client/lib/base/files.h"
#include "common/scope.h"

#define NEWEST "model_checkpoint_path"
#define PATHS "all_model_checkpoint_paths"
#define TIMES "all_model_checkpoint_timestamps"

static const struct field {
    const char *name;
    bool is_text, is_repeated;
} fields[] = {
    {NEWEST, true, false},
    {PATHS, true, true},
    {TIMES, false, true},
    {"last_preserved_timestamp", false, false},
};

static void skip_blanks(const char **at)
{
    for (*at += strspn(*at, " \t\r\n"); **at == '#'; *at += strspn(*at, " \t\r\n"))
        *at += strcspn(*at, "\r\n");
}

static bool accept_character(const char **at, char character)
{
    skip_blanks(at);
    if (**at != character)
        return false;
    ++*at;
    return true;
}

/* Gives the byte, or 0 for what is not an escape or cannot be in a path. */
static char read_escape(const char **at)
{
    static const char letters[] = "abfnrtv\\'\"?";
    static const char bytes[] = "\a\b\f\n\r\t\v\\'\"?";
    const char *letter = **at ? strchr(letters, **at) : NULL;
    if (letter) {
        ++*at;
        return bytes[letter - letters];
    }
    bool is_hex = **at == 'x';
    *at += is_hex;
    size_t length = strspn(*at, is_hex ? "0123456789abcdefABCDEF" : "01234567");
    char digits[4];
    text_format(digits, is_hex ? 3 : 4, "%.*s", (int)length, *at);
    *at += strlen(digits);
    return (char)strtol(digits, NULL, is_hex ? 16 : 8);
}

/* Strings that follow one another are one. */
static bool read_text(const char **at, json_t *values, struct error *error)
{
    char text[PATH_MAX] = "";
    size_t length = 0;
    if (**at != '"' && **at != '\'')
        return fail(error, ERROR_INVALID, "a path must be in straight quotes");
    for (; **at == '"' || **at == '\''; skip_blanks(at)) {
        for (char quote = *(*at)++; **at != quote; length++) {
            if (!**at || **at == '\n' || length + 1 == sizeof text)
                return fail(error, ERROR_INVALID, "a path has no closing quote, or is too long");
            text[length] = *(*at)++;
            if (text[length] == '\\' && !(text[length] = read_escape(at)))
                return fail(error, ERROR_INVALID,
                            "a path has a bad escape; write a backslash twice");
        }
        ++*at;
    }
    json_array_append_new(values, json_stringn_nocheck(text, length));
    return length > 0 || fail(error, ERROR_INVALID, "a path is empty");
}

static bool read_value(const char **at, const struct field *field, json_t *values,
                       struct error *error)
{
    skip_blanks(at);
    if (field->is_text)
        return read_text(at, values, error);
    char *end;
    (void)strtod(*at, &end);
    if (end == *at)
        return fail(error, ERROR_INVALID, "%s must be a number", field->name);
    json_array_append_new(values, json_stringn_nocheck(*at, (size_t)(end - *at)));
    *at = end;
    return true;
}

static bool read_list(const char **at, const struct field *field, json_t *values,
                      struct error *error)
{
    if (accept_character(at, ']'))
        return true;
    do {
        if (!read_value(at, field, values, error))
            return false;
    } while (accept_character(at, ','));
    return accept_character(at, ']') || fail(error, ERROR_INVALID, "a list has no closing bracket");
}

static bool read_field(const char **at, json_t *state, struct error *error)
{
    size_t length = strcspn(*at, ": \t\r\n");
    const struct field *field = NULL;
    for (size_t i = 0; i < COUNT_OF(fields); i++)
        if (length == strlen(fields[i].name) && strncasecmp(*at, fields[i].name, length) == 0)
            field = &fields[i];
    if (!field)
        return fail(error, ERROR_INVALID, "\"%.*s\" is not a field of a checkpoint state",
                    (int)(length < 64 ? length : 64), *at);
    *at += length;
    json_t *values = json_object_get(state, field->name);
    if (!field->is_repeated && json_array_size(values))
        return fail(error, ERROR_INVALID, "%s is given twice", field->name);
    if (!accept_character(at, ':'))
        return fail(error, ERROR_INVALID, "%s has no colon after it", field->name);
    bool read = field->is_repeated && accept_character(at, '[')
                    ? read_list(at, field, values, error)
                    : read_value(at, field, values, error);
    if (read && !accept_character(at, ';'))
        accept_character(at, ',');
    return read;
}

static bool parse(const char *text, size_t size, json_t *state, struct error *error)
{
    if (strlen(text) != size)
        return fail(error, ERROR_INVALID,
                    "it has NUL bytes, so it is UTF-16 or not text; save it as UTF-8");
    const char *at = text_skip_bom(text);
    for (skip_blanks(&at); *at; skip_blanks(&at)) {
        size_t line = 1;
        if (read_field(&at, state, error))
            continue;
        for (const char *before = text; before < at; before++)
            line += *before == '\n';
        return fail(error, error->code, "on line %zu, %s", line, error->text);
    }
    return json_array_size(json_object_get(state, NEWEST)) ||
           fail(error, ERROR_INVALID, "it has no " NEWEST);
}

json_t *tfstate_new(void)
{
    json_t *state = json_object();
    for (size_t i = 0; i < COUNT_OF(fields); i++)
        json_object_set_new(state, fields[i].name, json_array());
    return state;
}

json_t *tfstate_read(const char *path, struct error *error)
{
    size_t size;
    scoped_memory char *text = files_read(path, LIMIT_STATE_FILE_BYTES, &size, error);
    json_auto_t *state = tfstate_new();
    if (!text)
        return NULL;
    if (parse(text, size, state, error))
        return json_incref(state);
    error_set(error, error->code, "cannot use TensorFlow's state file %s: %s", path, error->text);
    return NULL;
}

json_t *tfstate_prefixes(const json_t *state)
{
    const char *newest = text_at(json_object_get(state, NEWEST), 0);
    const json_t *paths = json_object_get(state, PATHS);
    json_auto_t *seen = json_object();
    json_t *prefixes = json_array();
    json_object_set_nocheck(seen, newest, json_true());
    for (size_t i = 0; i < json_array_size(paths); i++) {
        if (!json_object_get(seen, text_at(paths, i)))
            json_array_append(prefixes, json_array_get(paths, i));
        json_object_set_nocheck(seen, text_at(paths, i), json_true());
    }
    json_array_append_new(prefixes, json_string_nocheck(newest));
    return prefixes;
}

/* CheckpointManager pairs times with paths, and rotates only those that have one. */
void tfstate_add(json_t *state, const char *prefix)
{
    json_t *paths = json_object_get(state, PATHS);
    json_t *times = json_object_get(state, TIMES);
    if (json_array_size(times) && json_array_size(times) == json_array_size(paths))
        json_array_append_new(times, json_sprintf("%jd", (intmax_t)time(NULL)));
    json_array_append_new(paths, json_string_nocheck(prefix));
    json_object_set_new(state, NEWEST, json_pack("[o]", json_string_nocheck(prefix)));
}

static void write_text(FILE *file, const char *text)
{
    fputc('"', file);
    for (const unsigned char *at = (const unsigned char *)text; *at; at++)
        fprintf(file, isascii(*at) && isprint(*at) && !strchr("\"\\", *at) ? "%c" : "\\%03o", *at);
    fputc('"', file);
}

bool tfstate_write(const json_t *state, const char *path, struct error *error)
{
    FILE *file = fopen(path, "wxe");
    if (!file)
        return fail_errno(error, "cannot write %s", path);
    for (size_t i = 0; i < COUNT_OF(fields); i++) {
        const json_t *values = json_object_get(state, fields[i].name);
        for (size_t j = 0; j < json_array_size(values); j++) {
            fprintf(file, "%s: ", fields[i].name);
            if (fields[i].is_text)
                write_text(file, text_at(values, j));
            else
                fputs(text_at(values, j), file);
            fputc('\n', file);
        }
    }
    bool written = !ferror(file);
    return (fclose(file) == 0 && written) || fail_errno(error, "cannot write %s", path);
}
