/* A number as Python's format() writes it, in any locale. */
#pragma once

#include <stddef.h>
#include <stdint.h>

#include "common/error.h"

struct number {
    bool is_integer;
    int64_t integer;
    double real;
};

enum {
    /* No name of a file is longer, so no width or precision need be. */
    NUMBER_MAX_WIDTH = 255
};

struct number_text {
    char text[8 * NUMBER_MAX_WIDTH];
};

/* `spec` is what follows the colon in a field, such as "02d". */
bool number_format(struct number number, const char *spec, struct number_text *out,
                   struct error *error);
