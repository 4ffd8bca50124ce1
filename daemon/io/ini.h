/*
 * Reads an INI file, and refuses what is ambiguous. No error quotes a line: it may hold a secret.
 */
#pragma once

#include "common/error.h"

/* `value` is the rest of the line, without spaces at its ends. */
typedef bool ini_visitor(void *context, int line, const char *section, const char *key,
                         const char *value, struct error *error);

/* An error, the visitor's too, starts with the path and the line. */
bool ini_read(const char *path, ini_visitor *visit, void *context, struct error *error);
