#include "common/text.h"

#include <ctype.h>
#include <errno.h>
#include <jansson.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#define SPACES " \t\r\n"

/* jansson has the one UTF-8 check among our libraries that does not depend on the locale. */
static bool is_utf8(const char *text)
{
    json_auto_t *string = json_string(text);
    return string != NULL;
}

/* The length of the C0 or C1 control character at `at`, or 0. Terminals obey both kinds. */
static size_t control_length(const char *at)
{
    const unsigned char *bytes = (const unsigned char *)at;
    if (bytes[0] < 0x20 || bytes[0] == 0x7f)
        return 1;
    return bytes[0] == 0xc2 && bytes[1] >= 0x80 && bytes[1] <= 0x9f ? 2 : 0;
}

bool text_check(const char *text, size_t limit_bytes, const char *what, struct error *error)
{
    if (strlen(text) > limit_bytes)
        return fail(error, ERROR_INVALID, "%s is %zu bytes long; the limit is %zu", what,
                    strlen(text), limit_bytes);
    if (!is_utf8(text))
        return fail(error, ERROR_INVALID, "%s is not valid UTF-8", what);
    for (const char *at = text; *at; at++)
        if (control_length(at))
            return fail(error, ERROR_INVALID,
                        "%s has a control character at byte %td; use printable text", what,
                        at - text);
    return true;
}

bool text_check_name(const char *text, size_t limit_bytes, const char *what, struct error *error)
{
    if (!text || !*text)
        return fail(error, ERROR_INVALID, "%s is empty; give one", what);
    return text_check(text, limit_bytes, what, error);
}

void text_clean(char *text)
{
    bool utf8 = is_utf8(text);
    for (char *at = text; *at; at++) {
        if (!utf8 && !isascii((unsigned char)*at))
            *at = '?';
        memset(at, '?', control_length(at));
    }
}

void text_copy(char *to, size_t size, const char *from)
{
    text_format(to, size, "%s", from);
}

void text_format(char *to, size_t size, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(to, size, format, arguments);
    va_end(arguments);
}

void text_append(char *to, size_t size, const char *format, ...)
{
    size_t used = strlen(to);
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(to + used, size - used, format, arguments);
    va_end(arguments);
}

const char *text_after(const char *prefix, const char *text)
{
    return strncasecmp(text, prefix, strlen(prefix)) == 0 ? text + strlen(prefix) : NULL;
}

const char *text_skip_bom(const char *text)
{
    const char *rest = text_after("\xef\xbb\xbf", text);
    return rest ? rest : text;
}

const char *text_read_number(const char *text, uint64_t *number)
{
    char *end;
    *number = strtoull(text, &end, 10);
    return isdigit((unsigned char)*text) && *number < INT64_MAX ? end : NULL;
}

bool text_to_number(const char *text, uint64_t highest, uint64_t *number)
{
    text += strspn(text, SPACES);
    if (!isdigit((unsigned char)*text))
        return false;
    char *end;
    errno = 0;
    *number = strtoull(text, &end, 10);
    return errno == 0 && end[strspn(end, SPACES)] == '\0' && *number <= highest;
}
