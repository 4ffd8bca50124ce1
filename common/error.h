/*
 * An error is a stable code and a sentence: the cause, the object, the system's reason, the remedy.
 * A function that can fail takes a struct error last, and returns false or NULL with it filled in.
 */
#pragma once

#include <errno.h>
#include <stdbool.h>

#include "common/text.h"
#include "proto/limits.h"

/* These numbers are on the wire and in the public ABI. */
enum error_code {
    ERROR_NONE = 0,
    ERROR_UNAVAILABLE = 1,
    ERROR_TIMEOUT = 2,
    ERROR_PEER_LOST = 3,
    ERROR_FENCED = 4,
    ERROR_BUSY = 5,
    ERROR_MISMATCH = 6,
    ERROR_LOST = 7,
    ERROR_NO_SPACE = 8,
    ERROR_DENIED = 9,
    ERROR_INVALID = 10,
    ERROR_INTERRUPTED = 11,
    ERROR_CODE_COUNT,
};

struct error {
    enum error_code code;
    char text[LIMIT_TEXT_BYTES + 1]; /* always safe to print */
};

/* The arguments may include error->text itself, to put words around it. */
PRINTF_LIKE(3) void error_set(struct error *error, enum error_code code, const char *format, ...);
/* Takes the code from errnum, and appends the system's reason. */
PRINTF_LIKE(3) void error_set_system(struct error *error, int errnum, const char *format, ...);
/* For an error from the wire. A code that this build does not know becomes Unavailable. */
void error_set_received(struct error *error, unsigned code, const char *text);

enum error_code error_code_of_errno(int errnum);
const char *error_code_name(enum error_code code);

/* These set the error and yield false, as in `return fail(...)`. */
#define fail(error, ...) (error_set(error, __VA_ARGS__), false)
#define fail_errno(error, ...) (error_set_system(error, errno, __VA_ARGS__), false)
