#include "client/cli/table.h"

#include <pwd.h>
#include <stdio.h>
#include <string.h>
#include <time.h>
#include <wchar.h>

#include "client/cli/report.h"
#include "proto/scope.h"
#include "proto/text.h"

#define NOTHING "-"
#define APPEND(cell, ...) text_append((cell)->text, sizeof(cell)->text, __VA_ARGS__)

enum {
    MOST_COLUMNS = 16,
    GAP = 2,
    LABEL_WIDTH = 17,
};

static void append_scalar(struct cell *cell, const json_t *value, const char *if_null)
{
    if (json_is_string(value))
        APPEND(cell, "%s", json_string_value(value));
    else if (json_is_integer(value))
        APPEND(cell, "%lld", json_integer_value(value));
    else if (json_is_true(value))
        APPEND(cell, "yes");
    else if (json_is_real(value))
        APPEND(cell, "%.6g", json_real_value(value));
    else
        APPEND(cell, "%s", if_null);
}

struct cell format_plain(const json_t *value)
{
    struct cell cell = {""};
    append_scalar(&cell, value, "");
    for (size_t i = 0; i < json_array_size(value); i++) {
        APPEND(&cell, "%s", i ? "," : "");
        append_scalar(&cell, json_array_get(value, i), NOTHING);
    }
    json_t *object = (json_t *)value;
    for (void *at = json_object_iter(object); at; at = json_object_iter_next(object, at)) {
        APPEND(&cell, "%s%s=", cell.text[0] ? " " : "", json_object_iter_key(at));
        append_scalar(&cell, json_object_iter_value(at), NOTHING);
    }
    text_clean(cell.text);
    return cell.text[0] ? cell : (struct cell){NOTHING};
}

struct cell format_epoch(const json_t *value)
{
    return format_plain(json_integer_value(value) < 0 ? NULL : value);
}

struct cell format_size(const json_t *value)
{
    static const char *const units[] = {"B", "KiB", "MiB", "GiB", "TiB", "PiB"};
    double size = json_number_value(value);
    size_t unit = 0;
    for (; size >= 1024 && unit + 1 < COUNT_OF(units); unit++)
        size /= 1024;
    struct cell cell = {""};
    APPEND(&cell, "%.*f %s", unit ? 1 : 0, size, units[unit]);
    return cell;
}

static struct cell describe_seconds(long long seconds)
{
    static const struct {
        long long seconds;
        const char *name;
    } units[] = {{86400, "d"}, {3600, "h"}, {60, "min"}, {1, "s"}};
    size_t unit = 0;
    while (unit + 1 < COUNT_OF(units) && seconds < 2 * units[unit].seconds)
        unit++;
    struct cell cell = {""};
    APPEND(&cell, "%lld %s", seconds > 0 ? seconds / units[unit].seconds : 0, units[unit].name);
    return cell;
}

struct cell format_duration(const json_t *value)
{
    return describe_seconds(json_integer_value(value));
}

struct cell format_age(const json_t *value)
{
    struct tm then = {0};
    if (!json_is_string(value) || !strptime(json_string_value(value), REPORT_TIME_FORMAT, &then))
        return format_plain(value);
    struct cell cell = describe_seconds(time(NULL) - timegm(&then));
    APPEND(&cell, " ago");
    return cell;
}

struct cell format_user(const json_t *value)
{
    const struct passwd *user = getpwuid((uid_t)json_integer_value(value));
    json_auto_t *name = user ? json_string(user->pw_name) : NULL;
    return format_plain(name ? name : value);
}

/* In terminal columns, or in bytes where the locale does not know the text. */
static int width_of(const char *text)
{
    wchar_t wide[sizeof(struct cell)];
    size_t length = mbstowcs(wide, text, COUNT_OF(wide));
    int width = length == (size_t)-1 ? -1 : wcswidth(wide, length);
    return width < 0 ? (int)strlen(text) : width;
}

/* Row 0 is the titles. */
static struct cell cell_at(const struct field *column, const json_t *rows, size_t row)
{
    if (row > 0)
        return column->format(json_object_get(json_array_get(rows, row - 1), column->key));
    struct cell title = {""};
    APPEND(&title, "%s", column->title);
    return title;
}

void table_print(const struct field *columns, const json_t *rows, const char *if_empty)
{
    if (json_array_size(rows) == 0) {
        puts(if_empty);
        return;
    }
    int widths[MOST_COLUMNS] = {0};
    for (size_t row = 0; row <= json_array_size(rows); row++) {
        for (size_t i = 0; columns[i].title; i++) {
            int width = width_of(cell_at(&columns[i], rows, row).text);
            widths[i] = width > widths[i] ? width : widths[i];
        }
    }
    for (size_t row = 0; row <= json_array_size(rows); row++) {
        for (size_t i = 0; columns[i].title; i++) {
            struct cell cell = cell_at(&columns[i], rows, row);
            int padding = columns[i + 1].title ? widths[i] - width_of(cell.text) + GAP : 0;
            printf("%s%*s", cell.text, padding, "");
        }
        putchar('\n');
    }
}

void table_print_record(const struct field *fields, const json_t *object)
{
    for (const struct field *field = fields; field->title; field++) {
        struct cell cell = field->format(json_object_get(object, field->key));
        if (strcmp(cell.text, NOTHING) != 0)
            printf("%-*s%s\n", LABEL_WIDTH, field->title, cell.text);
    }
}
