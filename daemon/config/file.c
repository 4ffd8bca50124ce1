/*
 * The INI file. inih does the parsing; this adds line numbers and refuses what is ambiguous.
 *
 * Only Debian's inih can be told to take lines over 200 bytes, or to leave a ; within quotes. So it
 * gets as much of a line as fits, and the value is taken from the whole one.
 */
#include "daemon/config/file.h"

#include <errno.h>
#include <ini.h>
#include <limits.h>
#include <string.h>
#include <strings.h>

#include "common/error.h"
#include "common/scope.h"
#include "common/text.h"
#include "daemon/base/memory.h"
#include "daemon/config/config.h"
#include "daemon/config/setting.h"

#define NO_BREAK_SPACE "\xc2\xa0"
#define QUOTES "\"'"
#define SPACES " \t\n\v\f\r"

struct reading {
    struct config *config;
    FILE *file;
    int line;
    char text[2 * PATH_MAX]; /* of that line */
    struct error *error;     /* the first, which ends the reading */
};

/* Drops indentation, which inih would take for the continuation of a value. */
static char *read_line(char *buffer, int size, void *context)
{
    struct reading *reading = context;
    char *text = reading->text;
    if (reading->error->code || !fgets(text, sizeof reading->text, reading->file))
        return NULL;
    reading->line++;
    if (!strchr(text, '\n') && !feof(reading->file)) {
        error_set(reading->error, ERROR_INVALID,
                  "the line is longer than %zu bytes, or the file is not UTF-8 text",
                  sizeof reading->text - 3);
        return NULL;
    }
    /* Either would hide a setting, or become part of a value, without anyone seeing it. */
    const char *carriage_return = strchr(text, '\r');
    if (carriage_return && carriage_return[strspn(carriage_return, "\r\n")])
        error_set(reading->error, ERROR_INVALID, "lines end in CR alone; save it with LF or CRLF");
    else if (strstr(text, NO_BREAK_SPACE))
        error_set(reading->error, ERROR_INVALID,
                  "this line has a no-break space; type a plain one");
    if (reading->error->code)
        return NULL;
    /* It would take a full buffer for the start of a line that is too long. */
    text_copy(buffer, (size_t)size - 1, text + strspn(text, SPACES));
    return buffer;
}

/* Of a line in which inih has found a key. */
static const char *cut_value(char *text)
{
    char *value = text + strcspn(text, "=:");
    value += *value != '\0';
    value += strspn(value, SPACES);
    for (size_t length = strlen(value); length > 0 && strchr(SPACES, value[length - 1]);)
        value[--length] = '\0';
    return value;
}

static bool is_quoted(const char *value, size_t length)
{
    return length >= 2 && strchr(QUOTES, value[0]) && value[length - 1] == value[0];
}

/* Of the value, up to a comment. inih would find one within quotes too. */
static size_t length_of(const char *raw)
{
    size_t length = strlen(raw);
    if (is_quoted(raw, length))
        return length;
    const char *closing = *raw && strchr(QUOTES, *raw) ? strchr(raw + 1, *raw) : NULL;
    for (const char *at = closing ? closing : raw; *(at += strcspn(at, " \t"));) {
        const char *after = at + strspn(at, " \t");
        if (*after == '#' || *after == ';')
            return (size_t)(at - raw);
        at = after;
    }
    return length;
}

static bool parse_value(struct config *config, const struct setting *setting, const char *raw,
                        struct error *error)
{
    size_t length = length_of(raw);
    bool quoted = is_quoted(raw, length);
    scoped_memory char *value = memory_require(strndup(raw + quoted, length - (quoted ? 2 : 0)));
    if (!*value || *raw == '#' || *raw == ';')
        return fail(error, ERROR_INVALID, "there is no value; give one, or remove the line");
    if (!quoted && setting_is_text(setting) && raw[length + strspn(raw + length, " \t")] == '#')
        return fail(error, ERROR_INVALID,
                    "a # after a value could be a comment or part of it; put a comment on its own "
                    "line, or the value in quotes");
    if (setting->kind == SETTING_PATH && value[0] != '/')
        return fail(error, ERROR_INVALID, "\"%s\" is not an absolute path; start it with /", value);
    return setting_parse(setting, value, config, error);
}

static int on_setting(void *context, const char *section, const char *key,
                      const char *start_of_value)
{
    (void)start_of_value;
    struct reading *reading = context;
    struct error *error = reading->error;
    if (*section && strcasecmp(section, "epochd") != 0)
        return fail(error, ERROR_INVALID, "there is no section [%s]; use [epochd], or none",
                    section);
    const struct setting *setting = setting_find(key, error);
    if (!setting)
        return false;

    int *origin = &reading->config->origins[setting - settings];
    if (*origin != ORIGIN_DEFAULT)
        return fail(error, ERROR_INVALID, "%s was already set on line %d; keep one of the two",
                    setting->name, *origin);
    *origin = reading->line;
    return parse_value(reading->config, setting, cut_value(reading->text), error) ||
           fail(error, ERROR_INVALID, "%s: %s", setting->name, error->text);
}

bool config_read_file(struct config *config, const char *path, struct error *error)
{
    struct reading reading = {.config = config, .file = fopen(path, "re"), .error = error};
    if (!reading.file)
        return fail_errno(error, "cannot read %s", path);
    error->code = ERROR_NONE;
    text_copy(config->file, sizeof config->file, path);
    int bad_line = ini_parse_stream(read_line, &reading, on_setting, &reading);
    int errnum = ferror(reading.file) ? errno : 0;
    fclose(reading.file);

    if (errnum) {
        error_set_system(error, errnum, "cannot read %s", path);
        return false;
    }
    if (bad_line && (!error->code || bad_line < reading.line))
        return fail(error, ERROR_INVALID, "%s:%d: this is not a line of the form key = value", path,
                    bad_line);
    return !error->code || fail(error, ERROR_INVALID, "%s:%d: %s", path, reading.line, error->text);
}

/* A flag may give a relative path, which a file may not. */
static char *format_for_file(const struct setting *setting, const struct config *config)
{
    scoped_memory char *value = setting_format(setting, config);
    bool relative = setting->kind == SETTING_PATH && *value && *value != '/';
    scoped_memory char *directory = relative ? get_current_dir_name() : NULL;
    return directory ? memory_format("%s/%s", directory, value) : memory_copy_text(value);
}

void config_print(const struct config *config, FILE *out)
{
    for (const struct setting *setting = settings; setting < settings + SETTINGS; setting++) {
        scoped_memory char *value = format_for_file(setting, config);
        if (!*value)
            fprintf(out, "# %s is not set\n", setting->name);
        else if (strpbrk(value, QUOTES "#;") || *value == ' ' || value[strlen(value) - 1] == ' ')
            fprintf(out, "%s = \"%s\"\n", setting->name, value);
        else
            fprintf(out, "%s = %s\n", setting->name, value);
    }
}
