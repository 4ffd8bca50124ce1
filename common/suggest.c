#include "common/suggest.h"

#include <ctype.h>
#include <string.h>

enum {
    MOST_SLIPS = 2,
    /* A name needs this many characters for each slip, or everything is near everything. */
    BYTES_PER_SLIP = 3,
};

/* A slip adds, drops or changes a character, or swaps two. Letter case counts for nothing. */
static bool is_within(const char *a, const char *b, int slips)
{
    for (; *a && tolower((unsigned char)*a) == tolower((unsigned char)*b); a++)
        b++;
    if (!*a || !*b)
        return strlen(a) + strlen(b) <= (size_t)slips;
    if (slips-- == 0)
        return false;
    return is_within(a + 1, b, slips) || is_within(a, b + 1, slips) ||
           is_within(a + 1, b + 1, slips) ||
           (a[0] == b[1] && a[1] == b[0] && is_within(a + 2, b + 2, slips));
}

/* Negative if it is too far. After the name itself come other letter case, slips, and a part. */
static int distance_of(const char *given, const char *candidate)
{
    if (strcmp(given, candidate) == 0)
        return 0;
    size_t length = strlen(given);
    for (int slips = 0; slips <= MOST_SLIPS && (size_t)slips * BYTES_PER_SLIP <= length; slips++)
        if (is_within(given, candidate, slips))
            return 1 + slips;
    return length >= BYTES_PER_SLIP && strcasestr(candidate, given) ? 2 + MOST_SLIPS : -1;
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
