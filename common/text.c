#include "common/text.h"

#include <ctype.h>
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>
#include <utf8proc.h>

#define SPACES " \t\r\n"

enum {
    MAX_CHARACTER_BYTES = 4
};

struct character {
    size_t bytes; /* 1 for a byte that is not UTF-8 */
    bool is_valid, is_control;
};

/* Control characters are those of C0 and C1, and DEL. Terminals act on all of them. */
static struct character read_character(const char *at)
{
    utf8proc_int32_t code;
    utf8proc_ssize_t bytes = utf8proc_iterate(
        (const utf8proc_uint8_t *)at, (utf8proc_ssize_t)strnlen(at, MAX_CHARACTER_BYTES), &code);
    if (bytes <= 0)
        return (struct character){.bytes = 1};
    return (struct character){(size_t)bytes, true, utf8proc_category(code) == UTF8PROC_CATEGORY_CC};
}

bool text_is_utf8(const char *text)
{
    for (struct character character; *text; text += character.bytes)
        if (!(character = read_character(text)).is_valid)
            return false;
    return true;
}

const char *text_find_control(const char *text)
{
    for (struct character character; *text; text += character.bytes)
        if ((character = read_character(text)).is_control)
            return text;
    return NULL;
}

void text_clean(char *text)
{
    for (struct character character; *text; text += character.bytes) {
        character = read_character(text);
        if (!character.is_valid || character.is_control)
            memset(text, '?', character.bytes);
    }
}

static bool is_continuation(char byte)
{
    return (byte & 0xc0) == 0x80;
}

/* For a text that has just been cut to `length` bytes, perhaps within a character. */
static void drop_partial_character(char *text, size_t length)
{
    for (size_t back = 1; back < MAX_CHARACTER_BYTES && back <= length; back++) {
        char *start = text + length - back;
        if (is_continuation(*start))
            continue;
        if (!read_character(start).is_valid)
            *start = '\0';
        return;
    }
}

void text_vformat(char *to, size_t size, const char *format, va_list arguments)
{
    int whole_length = vsnprintf(to, size, format, arguments);
    if (size > 0 && whole_length > 0 && (size_t)whole_length >= size)
        drop_partial_character(to, size - 1);
}

void text_format(char *to, size_t size, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    text_vformat(to, size, format, arguments);
    va_end(arguments);
}

void text_copy(char *to, size_t size, const char *from)
{
    text_format(to, size, "%s", from);
}

void text_append(char *to, size_t size, const char *format, ...)
{
    size_t used = strlen(to);
    va_list arguments;
    va_start(arguments, format);
    text_vformat(to + used, size - used, format, arguments);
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
