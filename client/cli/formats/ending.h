/* Whether a file ends as its format must. One of no known format is taken as it is. */
#pragma once

#include "client/cli/formats/input.h"

enum ending {
    ENDING_UNKNOWN,
    ENDING_WHOLE,
    ENDING_CUT_SHORT,
};

enum ending ending_of(const char *directory, const char *name);
