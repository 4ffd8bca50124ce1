/*
 * The first line is a template, and the second the value of its keys. No value changes the part of
 * the path that is said to be fixed, which is where leftovers are removed; a number that is written
 * plainly reads back as itself; and doubled braces give any text back.
 */
#include <math.h>
#include <string.h>

#include "client/lib/paths/pending_output.h"
#include "common/scope.h"
#include "tests/fuzz/fuzz.h"

static bool fill(const char *template, double value, struct filled_template *filled)
{
    epochd_metric metrics[] = {{"x", value}, {"val/loss", value}, {"a:b", -value}};
    epochd_metric integers[] = {{"n", value}};
    int64_t count = fabs(value) < 0x1p62 ? (int64_t)fabs(value) : INT64_MAX - 1;
    epochd_output_options values = {
        sizeof values, count, count, metrics, COUNT_OF(metrics), integers, COUNT_OF(integers)};
    struct error error;
    if (!template_fill(template, &values, filled, &error)) {
        expect_error(&error);
        return false;
    }
    expect(filled->fixed_length <= strlen(filled->path));
    return true;
}

static void check_escaping(const char *text)
{
    scoped_memory char *escaped = calloc(2 * strlen(text) + 1, 1);
    for (size_t i = 0, length = 0; text[i]; i++) {
        if (text[i] == '{' || text[i] == '}')
            escaped[length++] = text[i];
        escaped[length++] = text[i];
    }
    struct filled_template filled;
    expect(fill(escaped, 0, &filled) ? strcmp(filled.path, text) == 0 : strlen(text) >= PATH_MAX);
}

static void check_base(const struct filled_template *filled)
{
    static struct pending_output pending;
    struct error error;
    if (!pending_output_plan(&pending, filled, &error)) {
        expect_error(&error);
        return;
    }
    expect(pending.base[0] == '/' && strlen(pending.base) < strlen(pending.target));
    expect(strncmp(pending.base, pending.target, strlen(pending.base)) == 0);
}

void fuzz_run(char *data, size_t size)
{
    (void)size;
    const char *template = strsep(&data, "\n");
    double value = data ? strtod(data, NULL) : 0;
    struct filled_template filled;
    struct filled_template other;
    expect(fill("{x}", value, &filled) && (strtod(filled.path, NULL) == value || isnan(value)));
    check_escaping(template);
    if (!fill(template, value, &filled))
        return;
    check_base(&filled);
    if (fill(template, 7, &other))
        expect(filled.fixed_length == other.fixed_length &&
               memcmp(filled.path, other.path, filled.fixed_length) == 0);
}
