/* Strings in buffers of a fixed size. Printable text is valid UTF-8 with no control characters. */
#pragma once

#include <stdarg.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define PRINTF_LIKE(at) __attribute__((format(printf, at, (at) + 1)))
#define VPRINTF_LIKE(at) __attribute__((format(printf, at, 0)))

bool text_is_utf8(const char *text);
/* The first control character, or NULL. */
const char *text_find_control(const char *text);
/* Makes it printable: each byte of a control character, or that is not UTF-8, becomes a '?'. */
void text_clean(char *text);

/*
 * These always terminate. They cut what does not fit between two characters, so a text that was cut
 * may be up to three bytes shorter than its buffer allows.
 */
void text_copy(char *to, size_t size, const char *from);
PRINTF_LIKE(3) void text_format(char *to, size_t size, const char *format, ...);
VPRINTF_LIKE(3) void text_vformat(char *to, size_t size, const char *format, va_list arguments);
PRINTF_LIKE(3) void text_append(char *to, size_t size, const char *format, ...);

/* What follows the prefix, in any letter case, or NULL if the text does not start with it. */
const char *text_after(const char *prefix, const char *text);
const char *text_skip_bom(const char *text);

/* Reads the digits that the text starts with. Returns what follows, or NULL without a number. */
const char *text_read_number(const char *text, uint64_t *number);
/* Accepts one decimal number from 0 to `highest`, with spaces around it at most. */
bool text_to_number(const char *text, uint64_t highest, uint64_t *number);
