#include "daemon/config/file.h"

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
        else if (strpbrk(value, QUOTES "#;") || *value == ' ' || value[strlen(value) - 1] == ' ')
            fprintf(out, "%s = \"%s\"\n", setting->name, value);
        else
            fprintf(out, "%s = %s\n", setting->name, value);
    }
}
