/* What all fuzz targets share. Each is a program of its own; docs/fuzzing.md lists them. */
#pragma once

#include <stddef.h>
#include <stdint.h>

#include "common/error.h"

/* The target. `data` is followed by a NUL, and may be changed. */
void fuzz_run(char *data, size_t size);

#define expect(condition) ((condition) ? (void)0 : fuzz_fail(__FILE__, __LINE__, #condition))
_Noreturn void fuzz_fail(const char *file, int line, const char *claim);

/* UTF-8 with no control character. */
void expect_text(const char *text);
/* A known code, and words that are safe to print. */
void expect_error(const struct error *error);

/* Prints a line if FUZZ_TRACE is set. */
PRINTF_LIKE(1) void fuzz_trace(const char *format, ...);

/* Moves to an empty directory, for the rest of this input. */
void fuzz_enter_scratch(void);
/* Replaces the file, which only its owner can read. */
void fuzz_write_file(const char *path, const void *data, size_t size);
