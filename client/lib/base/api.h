/* What the public calls share: the last error, and reading their arguments. */
#pragma once

#include "common/error.h"
#include "epochd.h"

/* The calling thread's error, which epochd_last_error() shows. */
struct error *api_error(void);
epochd_status api_status(bool succeeded);

/* Copies the caller's options, which may be NULL or from another release, over the defaults. */
bool api_read_options(void *defaults, size_t size, const void *given, struct error *error);

#define api_require(pointer, error)                                                                \
    ((pointer) || fail(error, ERROR_INVALID, "the argument " #pointer " is NULL"))
#define fail_memory(error) fail(error, ERROR_UNAVAILABLE, "the worker is out of memory")
