#include "client/lib/paths/number_format.h"

#include <ctype.h>
#include <float.h>
#include <locale.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "common/text.h"

#define INTEGER_TYPES "bdoxX"
#define REAL_TYPES "eEfFgG%"
#define FORMAT(out, ...) text_format((out)->text, sizeof(out)->text, __VA_ARGS__)
#define APPEND(out, ...) text_append((out)->text, sizeof(out)->text, __VA_ARGS__)

enum {
    DEFAULT_PRECISION = 6,
    /* With neither type nor precision, exponents from here on are written out. */
    REPR_EXPONENT = 16,
};

/* [[fill]align][sign][z][#][0][width][grouping][.precision][type] */
struct spec {
    char fill[5]; /* one character of UTF-8 */
    char align, sign, grouping, type;
    bool no_negative_zero, alternate;
    int width, precision; /* -1 if not given */
};

static bool is_one_of(char letter, const char *choices)
{
    return letter && strchr(choices, letter);
}

static char take_one_of(const char **at, const char *choices)
{
    if (!is_one_of(**at, choices))
        return '\0';
    return *(*at)++;
}

static int take_number(const char **at)
{
    int number = isdigit((unsigned char)**at) ? 0 : -1;
    while (isdigit((unsigned char)**at) && number <= NUMBER_MAX_WIDTH)
        number = 10 * number + *(*at)++ - '0';
    return number;
}

static bool parse(const char *at, struct spec *spec, struct error *error)
{
    *spec = (struct spec){.precision = -1};
    size_t length = *at ? 1 : 0;
    while (length && length + 1 < sizeof spec->fill && (at[length] & 0xc0) == 0x80)
        length++;
    if (is_one_of(at[length], "<>=^")) {
        memcpy(spec->fill, at, length);
        at += length;
    }
    spec->align = take_one_of(&at, "<>=^");
    spec->sign = take_one_of(&at, "+- ");
    spec->no_negative_zero = take_one_of(&at, "z");
    spec->alternate = take_one_of(&at, "#");
    bool zeros = !spec->fill[0] && take_one_of(&at, "0");
    if (!spec->fill[0])
        spec->fill[0] = zeros ? '0' : ' ';
    if (!spec->align)
        spec->align = zeros ? '=' : '>';
    spec->width = take_number(&at);
    spec->grouping = take_one_of(&at, ",_");
    bool has_precision = take_one_of(&at, ".");
    if (has_precision)
        spec->precision = take_number(&at);
    spec->type = take_one_of(&at, INTEGER_TYPES REAL_TYPES);
    if (spec->width > NUMBER_MAX_WIDTH || spec->precision > NUMBER_MAX_WIDTH)
        return fail(error, ERROR_INVALID, "a width or precision is over %d", NUMBER_MAX_WIDTH);
    return (!*at && has_precision == (spec->precision >= 0)) ||
           fail(error, ERROR_INVALID, "that is not a format for a number, such as 02d or .3f");
}

static void write_integer(uint64_t value, char type, struct number_text *out)
{
    if (type != 'b') {
        FORMAT(out,
               type == 'o'   ? "%jo"
               : type == 'x' ? "%jx"
               : type == 'X' ? "%jX"
                             : "%ju",
               (uintmax_t)value);
        return;
    }
    out->text[0] = '\0';
    for (int bit = value ? 63 - __builtin_clzll(value) : 0; bit >= 0; bit--)
        APPEND(out, "%d", (int)(value >> bit & 1));
}

/* The fewest digits that read back as the same number. */
static int count_shortest_digits(double value)
{
    struct number_text tried;
    int digits = 0;
    do
        FORMAT(&tried, "%.*e", digits++, value);
    while (digits < DBL_DECIMAL_DIG && strtod(tried.text, NULL) != value);
    return digits;
}

/*
 * With the type g, or with none, which keeps a digit after the point and so takes an exponent
 * sooner. glibc's own %#g drops digits when the rounding carries.
 */
static void write_general(double value, const struct spec *spec, int digits,
                          struct number_text *out)
{
    int least_decimals = !spec->type;
    int first_exponent =
        !spec->type && spec->precision < 0 ? REPR_EXPONENT : digits - least_decimals;
    FORMAT(out, "%#.*e", digits - 1, value);
    char *exponent_at = strchr(out->text, 'e');
    int exponent = (int)strtol(exponent_at + 1, NULL, 10);
    bool is_fixed = exponent >= -4 && exponent < first_exponent;
    int decimals = digits - 1 - exponent;
    if (is_fixed)
        FORMAT(out, "%#.*f", decimals > least_decimals ? decimals : least_decimals, value);
    if (spec->alternate)
        return;
    char *end = is_fixed ? out->text + strlen(out->text) : exponent_at;
    char *cut = end;
    while (cut[-1] == '0' && !(is_fixed && least_decimals && cut[-2] == '.'))
        cut--;
    memmove(cut - (cut[-1] == '.'), end, strlen(end) + 1);
}

static void write_real(double value, const struct spec *spec, struct number_text *out)
{
    int precision = spec->precision < 0 ? DEFAULT_PRECISION : spec->precision;
    char type = (char)tolower(spec->type);
    if (type == '%')
        value *= 100;
    if (!isfinite(value))
        FORMAT(out, "%s", isnan(value) ? "nan" : "inf");
    else if (!type && spec->precision < 0)
        write_general(value, spec, count_shortest_digits(value), out);
    else if (!type || type == 'g')
        write_general(value, spec, precision ? precision : 1, out);
    else if (type == 'e')
        FORMAT(out, spec->alternate ? "%#.*e" : "%.*e", precision, value);
    else
        FORMAT(out, spec->alternate ? "%#.*f" : "%.*f", precision, value);
    if (type == '%')
        APPEND(out, "%%");
    for (char *at = out->text; isupper((unsigned char)spec->type) && *at; at++)
        *at = (char)toupper((unsigned char)*at);
}

/* Zeros that pad a number are grouped like its digits. */
static void group(struct number_text *body, const struct spec *spec, int least_width)
{
    bool is_decimal = !is_one_of(spec->type, "boxX");
    int size = is_decimal ? 3 : 4;
    int digits = (int)(is_decimal ? strspn(body->text, "0123456789") : strlen(body->text));
    if (!spec->grouping || digits == 0)
        return;
    int padded = digits;
    while (padded + (padded - 1) / size + (int)strlen(body->text + digits) < least_width)
        padded++;
    struct number_text grouped = {""};
    for (int left = padded; left > 0; left--)
        APPEND(&grouped, "%c%.*s", left > digits ? '0' : body->text[digits - left],
               left > 1 && left % size == 1, &spec->grouping);
    APPEND(&grouped, "%s", body->text + digits);
    *body = grouped;
}

static void pad(struct number_text *out, const struct spec *spec, int count)
{
    while (count-- > 0)
        APPEND(out, "%s", spec->fill);
}

static void lay_out(struct number_text *out, const struct spec *spec, bool negative,
                    struct number_text *body)
{
    char prefix[4] = "";
    if (negative || is_one_of(spec->sign, "+ "))
        text_format(prefix, sizeof prefix, "%c", negative ? '-' : spec->sign);
    if (spec->alternate && is_one_of(spec->type, "boxX"))
        text_append(prefix, sizeof prefix, "0%c", spec->type);
    int room = spec->width - (int)strlen(prefix);
    group(body, spec, spec->align == '=' && spec->fill[0] == '0' ? room : 0);
    room -= (int)strlen(body->text);

    out->text[0] = '\0';
    pad(out, spec, spec->align == '>' ? room : spec->align == '^' ? room / 2 : 0);
    APPEND(out, "%s", prefix);
    pad(out, spec, spec->align == '=' ? room : 0);
    APPEND(out, "%s", body->text);
    pad(out, spec, spec->align == '<' ? room : spec->align == '^' ? room - room / 2 : 0);
}

static bool format_integer(int64_t value, const struct spec *spec, struct number_text *out,
                           struct error *error)
{
    if (spec->precision >= 0 || spec->no_negative_zero ||
        (spec->grouping == ',' && is_one_of(spec->type, "boxX")))
        return fail(error, ERROR_INVALID, "that is not a format for a whole number, such as 02d");
    struct number_text body;
    write_integer(value < 0 ? -(uint64_t)value : (uint64_t)value, spec->type, &body);
    lay_out(out, spec, value < 0, &body);
    return true;
}

static bool format_real(double value, const struct spec *spec, struct number_text *out,
                        struct error *error)
{
    if (is_one_of(spec->type, INTEGER_TYPES))
        return fail(error, ERROR_INVALID, "%c is for whole numbers; use a format such as .3f",
                    spec->type);
    locale_t c_locale = newlocale(LC_ALL_MASK, "C", (locale_t)0);
    if (!c_locale)
        return fail_errno(error, "cannot set the locale");
    locale_t previous = uselocale(c_locale);
    struct number_text body;
    write_real(fabs(value), spec, &body);
    bool drops_sign = isnan(value) || (spec->no_negative_zero && strtod(body.text, NULL) == 0);
    uselocale(previous);
    freelocale(c_locale);
    lay_out(out, spec, signbit(value) && !drops_sign, &body);
    return true;
}

bool number_format(struct number number, const char *spec, struct number_text *out,
                   struct error *error)
{
    struct spec parsed;
    if (!parse(spec, &parsed, error))
        return false;
    if (number.is_integer && !is_one_of(parsed.type, REAL_TYPES))
        return format_integer(number.integer, &parsed, out, error);
    return format_real(number.is_integer ? (double)number.integer : number.real, &parsed, out,
                       error);
}
