/* Sizes and times as people write them: 1.5T, 30min. */
#pragma once

#include <stdint.h>

#include "common/error.h"

enum measure {
    MEASURE_BYTES,
    MEASURE_RATE,      /* in bytes a second */
    MEASURE_TIME,      /* in milliseconds; a bare number is seconds */
    MEASURE_LONG_TIME, /* the same, where a bare number could be days, and 6m months */
};

/* Long enough for any quantity. */
struct quantity_text {
    char text[32];
};

bool quantity_parse(const char *text, enum measure measure, uint64_t *amount, struct error *error);
/* Exactly, in the largest unit that divides it. */
struct quantity_text quantity_format(uint64_t amount, enum measure measure);
