#include "daemon/config/file.h"

#include <ctype.h>
#include <errno.h>
#include <limits.h>
#include <string.h>
#include <strings.h>

#include "common/error.h"
#include "common/scope.h"
#include "common/text.h"
#include "daemon/base/memory.h"
#include "daemon/config/config.h"
#include "daemon/config/setting.h"
#include "daemon/io/ini.h"

#define QUOTES "\"'"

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

/* As in "gpu #7". */
static bool has_word_with_hash(const char *rest)
{
    rest += strspn(rest, " \t");
    return *rest == '#' && !strchr(" \t#", rest[1]);
}

/* What a shell would replace: $USER, ${USER} or $(hostname). */
static bool has_variable(const char *value)
{
    for (const char *at = value; (at = strchr(at, '$')); at++)
        if (isalpha((unsigned char)at[1]) || (at[1] && strchr("_{(", at[1])))
            return true;
    return false;
}

static bool parse_value(struct config *config, const struct setting *setting, const char *raw,
                        struct error *error)
{
    size_t length = length_of(raw);
    bool quoted = is_quoted(raw, length);
    scoped_memory char *value = memory_require(strndup(raw + quoted, length - (quoted ? 2 : 0)));
    if (!*value || *raw == '#' || *raw == ';')
        return fail(error, ERROR_INVALID, "there is no value; give one, or remove the line");
    if (!quoted && setting_is_text(setting) && has_word_with_hash(raw + length))
        return fail(error, ERROR_INVALID,
                    "that # could be a comment or part of the value; put a space after it, or the "
                    "value in quotes");
    if (*raw != '\'' && has_variable(value))
        return fail(error, ERROR_INVALID,
                    "variables are not expanded in \"%s\"; write its value, or leave the line out "
                    "for the default. If the $ is meant, use 'single quotes'",
                    value);
    if (setting_is_relative(setting, value))
        return fail(error, ERROR_INVALID, "\"%s\" is not an absolute path; start it with /", value);
    return setting_parse(setting, value, config, error);
}

static bool on_setting(void *context, int line, const char *section, const char *key,
                       const char *value, struct error *error)
{
    struct config *config = context;
    if (*section && strcasecmp(section, "epochd") != 0)
        return fail(error, ERROR_INVALID, "there is no section [%s]; use [epochd], or none",
                    section);
    const struct setting *setting = setting_find(key, error);
    if (!setting)
        return false;

    int *origin = &config->origins[setting - settings];
    if (*origin != ORIGIN_DEFAULT)
        return fail(error, ERROR_INVALID, "%s was already set on line %d; keep one of the two",
                    setting->name, *origin);
    *origin = line;
    return parse_value(config, setting, value, error) ||
           fail(error, ERROR_INVALID, "%s: %s", setting->name, error->text);
}

bool config_read_file(struct config *config, const char *path, struct error *error)
{
    text_copy(config->file, sizeof config->file, path);
    return ini_read(path, on_setting, config, error);
}

/* A flag may give a relative path, which a file may not. */
static char *format_for_file(const struct setting *setting, const struct config *config)
{
    scoped_memory char *value = setting_format(setting, config);
    bool relative = setting_is_relative(setting, value);
    scoped_memory char *directory = relative ? get_current_dir_name() : NULL;
    return directory ? memory_format("%s/%s", directory, value) : memory_copy_text(value);
}

void config_print(const struct config *config, FILE *out)
{
    for (const struct setting *setting = settings; setting < settings + SETTINGS; setting++) {
        scoped_memory char *value = format_for_file(setting, config);
        if (!*value)
            fprintf(out, "# %s is not set\n", setting->name);
        else if (has_variable(value))
            fprintf(out, "%s = '%s'\n", setting->name, value);
        else if (strpbrk(value, QUOTES "#;") || *value == ' ' || value[strlen(value) - 1] == ' ')
            fprintf(out, "%s = \"%s\"\n", setting->name, value);
        else
            fprintf(out, "%s = %s\n", setting->name, value);
    }
}
