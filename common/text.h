/* Users' text stays text: valid UTF-8 with no control characters. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "common/error.h"

/* Refuses what is too long or is not text. `what` names it in the error, as in "the job name". */
bool text_check(const char *text, size_t limit_bytes, const char *what, struct error *error);
/* As text_check(), and also refuses the empty string. */
bool text_check_name(const char *text, size_t limit_bytes, const char *what, struct error *error);

/* Overwrites whatever is not text with question marks. */
void text_clean(char *text);

/* These cut what does not fit, and always terminate. */
void text_copy(char *to, size_t size, const char *from);
PRINTF_LIKE(3) void text_format(char *to, size_t size, const char *format, ...);
PRINTF_LIKE(3) void text_append(char *to, size_t size, const char *format, ...);

/* What follows the prefix, in any letter case, or NULL if the text does not start with it. */
const char *text_after(const char *prefix, const char *text);
const char *text_skip_bom(const char *text);

/* Reads the digits that the text starts with. Returns what follows, or NULL without a number. */
const char *text_read_number(const char *text, uint64_t *number);
/* Accepts one decimal number from 0 to `highest`, with spaces around it at most. */
bool text_to_number(const char *text, uint64_t highest, uint64_t *number);
