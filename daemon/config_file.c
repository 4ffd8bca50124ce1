/* The INI file. inih does the parsing; this adds line numbers and refuses what is ambiguous. */
#include <ini.h>
#include <string.h>
#include <strings.h>

#include "daemon/config.h"
#include "daemon/core/memory.h"
#include "proto/scope.h"

#define NO_BREAK_SPACE "\xc2\xa0"

struct reading {
    struct config *config;
    FILE *file;
    int line;
    int set_on_line[SETTINGS];
    struct error *error; /* the first, which ends the reading */
};

/* Drops indentation, which inih would take for the continuation of a value. */
static char *read_line(char *buffer, int size, void *context)
{
    struct reading *reading = context;
    if (reading->error->code || !fgets(buffer, size, reading->file))
        return NULL;
    reading->line++;
    if (!strchr(buffer, '\n') && !feof(reading->file)) {
        error_set(reading->error, ERROR_INVALID,
                  "the line is longer than %d bytes, or the file is not UTF-8 text", size - 3);
        return NULL;
    }
    /* Either would hide a setting, or become part of a value, without anyone seeing it. */
    const char *carriage_return = strchr(buffer, '\r');
    if (carriage_return && carriage_return[strspn(carriage_return, "\r\n")])
        error_set(reading->error, ERROR_INVALID, "lines end in CR alone; save it with LF or CRLF");
    else if (strstr(buffer, NO_BREAK_SPACE))
        error_set(reading->error, ERROR_INVALID,
                  "this line has a no-break space; type a plain one");
    if (reading->error->code)
        return NULL;
    const char *start = buffer + strspn(buffer, " \t");
    return memmove(buffer, start, strlen(start) + 1);
}

static const struct setting *find_setting(const char *key)
{
    scoped_memory char *name = memory_copy_text(key);
    for (char *at = name; (at = strchr(at, '_'));)
        *at = '-';
    for (size_t i = 0; i < SETTINGS; i++)
        if (strcasecmp(settings[i].name, name) == 0)
            return &settings[i];
    return NULL;
}

static bool parse_value(struct config *config, const struct setting *setting, const char *raw,
                        struct error *error)
{
    size_t length = strlen(raw);
    bool quoted = length >= 2 && strchr("\"'", raw[0]) && raw[length - 1] == raw[0];
    scoped_memory char *value = memory_require(strndup(raw + quoted, length - (quoted ? 2 : 0)));
    if (!quoted && (strstr(value, " #") || strstr(value, "\t#")))
        return fail(error, ERROR_INVALID,
                    "a # after a value could be a comment or part of it; put a comment on its own "
                    "line, or the value in quotes");
    if (setting->kind == SETTING_PATH && value[0] != '/')
        return fail(error, ERROR_INVALID, "\"%s\" is not an absolute path; start it with /", value);
    return config_set(config, setting, value, error);
}

static int on_setting(void *context, const char *section, const char *key, const char *value)
{
    struct reading *reading = context;
    struct error *error = reading->error;
    const struct setting *setting = find_setting(key);
    if (*section && strcasecmp(section, "epochd") != 0)
        return fail(error, ERROR_INVALID, "there is no section [%s]; use [epochd], or none",
                    section);
    if (!setting)
        return fail(error, ERROR_INVALID, "there is no key \"%s\"; `epochd --help` lists them",
                    key);

    int *set_on_line = &reading->set_on_line[setting - settings];
    if (*set_on_line)
        return fail(error, ERROR_INVALID, "%s was already set on line %d; keep one of the two",
                    setting->name, *set_on_line);
    *set_on_line = reading->line;
    return parse_value(reading->config, setting, value, error) ||
           fail(error, ERROR_INVALID, "%s: %s", setting->name, error->text);
}

bool config_read_file(struct config *config, const char *path, struct error *error)
{
    struct reading reading = {.config = config, .file = fopen(path, "re"), .error = error};
    if (!reading.file)
        return fail_errno(error, "cannot read %s", path);
    error->code = ERROR_NONE;
    ini_max_line = 2 * PATH_MAX;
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
