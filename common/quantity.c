#include "common/quantity.h"

#include <ctype.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "common/error.h"
#include "common/text.h"

#define DIGITS "0123456789"

#define KIB UINT64_C(1024)
#define DAY_MS UINT64_C(86400000)

enum {
    SPELLINGS = 6
};

/* The first spelling is the one that is printed. */
struct unit {
    uint64_t size;
    const char *spellings[SPELLINGS];
};

/* Largest first, down to 1. As in systemd, K and KB are 1024 too. */
static const struct unit size_units[] = {
    {KIB << 40, {"P", "PB", "PiB", "Pi"}}, {KIB << 30, {"T", "TB", "TiB", "Ti"}},
    {KIB << 20, {"G", "GB", "GiB", "Gi"}}, {KIB << 10, {"M", "MB", "MiB", "Mi"}},
    {KIB, {"K", "KB", "KiB", "Ki"}},       {1, {"B", "bytes"}},
};

/* As networks count them, in powers of 1000. */
static const struct unit bit_units[] = {
    {125000000000, {"Tbit", "Tbits", "Tbps"}},
    {125000000, {"Gbit", "Gbits", "Gbps"}},
    {125000, {"Mbit", "Mbits", "Mbps"}},
    {125, {"Kbit", "Kbits", "Kbps"}},
    {1, {NULL}},
};

static const struct unit time_units[] = {
    {DAY_MS, {"d", "day", "days"}},
    {3600000, {"h", "hr", "hour", "hours"}},
    {60000, {"min", "mins", "minute", "minutes"}},
    {1000, {"s", "sec", "secs", "second", "seconds"}},
    /* Never printed, since days divide whatever it does. */
    {7 * DAY_MS, {"w", "week", "weeks"}},
    {1, {"ms"}},
};

static const struct {
    const struct unit *units;
    const char *what;
    uint64_t most; /* leaves room to add, and to count in microseconds */
} measures[] = {
    [MEASURE_BYTES] = {size_units, "a size, such as 512M, 16G or 1.5T", KIB << 46},
    [MEASURE_RATE] = {size_units, "a rate, such as 100M/s or 10Gbit/s", KIB << 46},
    [MEASURE_TIME] = {time_units, "a time, such as 500ms, 30s or 5min", 3650 * DAY_MS},
    [MEASURE_LONG_TIME] = {time_units, "a time with a unit, such as 30min, 12h, 7d or 2w",
                           3650 * DAY_MS},
};

static uint64_t find_unit(const struct unit *units, const char *name)
{
    for (const struct unit *unit = units;; unit++) {
        for (const char *const *spelling = unit->spellings; *spelling; spelling++)
            if (strcasecmp(*spelling, name) == 0)
                return unit->size;
        if (unit->size == 1)
            return 0;
    }
}

/* Leaves out the "/s" of a rate, or the "ps" that follows a capital B. */
static struct quantity_text name_of_unit(const char *text, enum measure measure)
{
    struct quantity_text name;
    text_copy(name.text, sizeof name.text, text + strspn(text, " \t"));
    size_t length = strlen(name.text);
    if (measure == MEASURE_RATE && length >= 3 &&
        (strcasecmp(name.text + length - 2, "/s") == 0 ||
         strcmp(name.text + length - 3, "Bps") == 0))
        name.text[length - 2] = '\0';
    return name;
}

/* Returns 0 for a unit that there is not, or that leaves too much to guess. */
static uint64_t size_of_unit(const char *name, enum measure measure, long double number)
{
    if (!*name && measure == MEASURE_TIME)
        return 1000;
    /* Whoever writes 500 for a size has left out the G, and 5 may be a percentage. */
    if (!*name)
        return number == 0 || (measure != MEASURE_LONG_TIME && number >= KIB);
    if (measure == MEASURE_TIME && strcmp(name, "m") == 0)
        name = "min";
    uint64_t size = find_unit(measures[measure].units, name);
    return size || measure != MEASURE_RATE ? size : find_unit(bit_units, name);
}

bool quantity_parse(const char *text, enum measure measure, uint64_t *amount, struct error *error)
{
    size_t whole = strspn(text, DIGITS);
    size_t decimals = text[whole] == '.' ? strspn(text + whole + 1, DIGITS) : 0;
    const char *rest = text + whole + (decimals ? decimals + 1 : 0);
    /* It would also read an exponent or hex, but then the rest is no unit. */
    long double number = strtold(text, NULL);
    struct quantity_text name = name_of_unit(rest, measure);
    uint64_t unit = whole ? size_of_unit(name.text, measure, number) : 0;
    if (!unit || (decimals && unit == 1))
        return fail(error, ERROR_INVALID, "\"%s\" is not %s", text, measures[measure].what);
    if (measure == MEASURE_RATE && strlen(name.text) == 2 && name.text[1] == 'b')
        return fail(error, ERROR_INVALID,
                    "is \"%s\" bits or bytes? Write the unit as %cbit/s or as %cB/s", text,
                    toupper(name.text[0]), toupper(name.text[0]));

    long double exact = number * unit;
    if (exact > measures[measure].most)
        return fail(error, ERROR_INVALID, "\"%s\" is too much; the limit is %s", text,
                    quantity_format(measures[measure].most, measure).text);
    /* Nothing is rounded to 0, which often means "off". */
    *amount = exact > 0 && exact < 1 ? 1 : (uint64_t)(exact + 0.5L);
    return true;
}

struct quantity_text quantity_format(uint64_t amount, enum measure measure)
{
    const struct unit *unit = measures[measure].units;
    while (amount % unit->size)
        unit++;
    struct quantity_text result;
    text_format(result.text, sizeof result.text, "%" PRIu64 "%s", amount / unit->size,
                amount ? unit->spellings[0] : "");
    return result;
}
