/* Whether a file ends where its format says that it must. */
#pragma once

enum truncation {
    TRUNCATION_UNKNOWN, /* its format is not known, or cannot show it */
    TRUNCATION_NONE,
    TRUNCATION_FOUND,
};

/* Either part of the path may be empty. */
enum truncation truncation_check(const char *directory, const char *name);
