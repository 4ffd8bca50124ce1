#include "common/suggest.h"

#include <ctype.h>
#include <string.h>

enum {
    MAX_EDITS = 2,
    /* A name needs this many characters for each edit, or everything is near everything. */
    BYTES_PER_EDIT = 3,
};

/* An edit adds, drops or changes a character, or swaps two. Letter case is ignored. */
static bool is_within(const char *a, const char *b, int edits)
{
    for (; *a && tolower((unsigned char)*a) == tolower((unsigned char)*b); a++)
        b++;
    if (!*a || !*b)
        return strlen(a) + strlen(b) <= (size_t)edits;
    if (edits-- == 0)
        return false;
    return is_within(a + 1, b, edits) || is_within(a, b + 1, edits) ||
           is_within(a + 1, b + 1, edits) ||
           (a[0] == b[1] && a[1] == b[0] && is_within(a + 2, b + 2, edits));
}

/* Negative if it is too far. Nearest first: the same name, other letter case, edits, a part. */
static int distance_of(const char *given, const char *candidate)
{
    if (strcmp(given, candidate) == 0)
        return 0;
    size_t length = strlen(given);
    for (int edits = 0; edits <= MAX_EDITS && (size_t)edits * BYTES_PER_EDIT <= length; edits++)
        if (is_within(given, candidate, edits))
            return 1 + edits;
    return length >= BYTES_PER_EDIT && strcasestr(candidate, given) ? 2 + MAX_EDITS : -1;
}

bool suggestion_consider(struct suggestion *suggestion, const char *candidate)
{
    int distance = distance_of(suggestion->given, candidate);
    if (distance < 0 || (suggestion->best && distance >= suggestion->distance))
        return false;
    suggestion->best = candidate;
    suggestion->distance = distance;
    return true;
}
