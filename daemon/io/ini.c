/*
 * inih does the parsing. Only Debian's can be told to take lines over 200 bytes, or to leave a ;
 * within quotes. So it gets as much of a line as fits, and the value is taken from the whole one.
 */
#include "daemon/io/ini.h"

#include <errno.h>
#include <ini.h>
#include <limits.h>
#include <stdio.h>
#include <string.h>

#include "common/error.h"
#include "common/text.h"

#define NO_BREAK_SPACE "\xc2\xa0"
#define SPACES " \t\n\v\f\r"

struct reading {
    ini_visitor *visit;
    void *context;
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

static int on_entry(void *context, const char *section, const char *key, const char *start_of_value)
{
    (void)start_of_value;
    struct reading *reading = context;
    return reading->visit(reading->context, reading->line, section, key, cut_value(reading->text),
                          reading->error);
}

bool ini_read(const char *path, ini_visitor *visit, void *context, struct error *error)
{
    struct reading reading = {
        .visit = visit, .context = context, .file = fopen(path, "re"), .error = error};
    if (!reading.file)
        return fail_errno(error, "cannot read %s", path);
    error->code = ERROR_NONE;
    int bad_line = ini_parse_stream(read_line, &reading, on_entry, &reading);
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
