/* Paths with fields in them, such as out/w.{epoch:02d}-{val/loss:.2f}.h5. */
#pragma once

#include <limits.h>

#include "client/lib/base/api.h"

struct filled_template {
    char path[PATH_MAX];
    size_t fixed_length; /* of what comes before the first field */
};

/* A key is all that precedes the colon, so it may have slashes and dots. */
bool template_fill(const char *template, const epochd_output_options *values,
                   struct filled_template *filled, struct error *error);
