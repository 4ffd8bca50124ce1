/* Whether a file ends as its format must. One of no known format is taken as it is. */
#pragma once

#include "client/cli/formats/input.h"

enum truncation {
    TRUNCATION_UNKNOWN,
    TRUNCATION_NONE,
    TRUNCATION_FOUND,
};

enum truncation truncation_check(const char *directory, const char *name);
