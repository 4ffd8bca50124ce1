/* Finds the name that was probably meant. */
#pragma once

#include <stdbool.h>

struct suggestion {
    const char *given;
    const char *best; /* NULL while none is near enough */
    int distance;     /* 0 for the same name */
};

/* Whether the candidate is nearer than all before it. It must outlive the suggestion. */
bool suggestion_consider(struct suggestion *suggestion, const char *candidate);
