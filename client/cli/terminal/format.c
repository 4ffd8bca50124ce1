#include "client/cli/terminal/format.h"

#include <stdarg.h>
#include <string.h>
#include <time.h>

#include "client/cli/json/field.h"
#include "client/cli/results/result.h"
#include "common/scope.h"
#include "common/text.h"

enum {
    /* Of a list or of metrics. --json has them all. */
    MAX_ITEMS = 8,
    NEARLY_FULL_PERCENT = 90,
};

__attribute__((format(printf, 2, 0))) static void append(struct cell *cell, const char *format,
                                                         va_list arguments)
{
    size_t used = strlen(cell->text);
    text_vformat(cell->text + used, sizeof cell->text - used, format, arguments);
    text_clean(cell->text);
}

struct cell cell_of(enum style style, const char *format, ...)
{
    struct cell cell = {"", style};
    va_list arguments;
    va_start(arguments, format);
    append(&cell, format, arguments);
    va_end(arguments);
    return cell;
}

void cell_append(struct cell *cell, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    append(cell, format, arguments);
    va_end(arguments);
}

void cell_join(struct cell *cell, const char *separator, struct cell part)
{
    if (!*part.text)
        return;
    cell_append(cell, "%s%s", *cell->text ? separator : "", part.text);
    cell->style = part.style > cell->style ? part.style : cell->style;
}

struct cell cell_of_size(int64_t bytes)
{
    static const char *const units[] = {"B", "KiB", "MiB", "GiB", "TiB", "PiB"};
    double size = (double)bytes;
    size_t unit = 0;
    for (; size >= 1023.95 && unit + 1 < COUNT_OF(units); unit++)
        size /= 1024;
    return cell_of(STYLE_PLAIN, "%.*f %s", unit ? 1 : 0, size, units[unit]);
}

struct cell cell_of_seconds(int64_t seconds)
{
    static const struct {
        int64_t seconds;
        const char *name;
    } units[] = {{86400, "d"}, {3600, "h"}, {60, "min"}, {1, "s"}};
    size_t unit = 0;
    while (unit + 1 < COUNT_OF(units) && seconds < 2 * units[unit].seconds)
        unit++;
    return cell_of(STYLE_PLAIN, "%jd %s", seconds > 0 ? (intmax_t)seconds / units[unit].seconds : 0,
                   units[unit].name);
}

struct cell cell_of_count(int64_t count, const char *noun)
{
    return cell_of(STYLE_PLAIN, "%jd %s%s", (intmax_t)count, noun, count == 1 ? "" : "s");
}

struct cell cell_of_bar(double share, int width)
{
    struct cell bar = {""};
    for (int i = 0; i < width; i++)
        cell_append(&bar, "%s",
                    i + 0.5 <= share * width ? printer_glyph("■", "#") : printer_glyph("·", "."));
    return bar;
}

struct cell cell_of_share(const json_t *used, const json_t *limit, formatter *format)
{
    struct cell cell = format(used);
    if (!json_is_integer(used) || !json_is_integer(limit))
        return cell;
    cell_append(&cell, " of %s", format(limit).text);
    double amount = json_number_value(used);
    if (amount > 0 && amount * 100 >= json_number_value(limit) * NEARLY_FULL_PERCENT)
        cell.style = amount < json_number_value(limit) ? STYLE_WARNING : STYLE_BAD;
    return cell;
}

static struct cell format_scalar(const json_t *value, const char *otherwise)
{
    if (json_is_integer(value))
        return cell_of(STYLE_PLAIN, "%lld", json_integer_value(value));
    if (json_is_real(value))
        return cell_of(STYLE_PLAIN, "%.6g", json_real_value(value));
    return cell_of(STYLE_PLAIN, "%s",
                   json_is_string(value) ? json_string_value(value)
                   : json_is_true(value) ? "yes"
                                         : otherwise);
}

struct cell format_plain(const json_t *value)
{
    struct cell cell = format_scalar(value, "");
    for (size_t i = 0; i < json_array_size(value) && i < MAX_ITEMS; i++)
        cell_join(&cell, ",", format_scalar(json_array_get(value, i), "-"));
    size_t shown = 0;
    const char *key;
    json_t *item;
    json_object_foreach ((json_t *)value, key, item)
        if (shown++ < MAX_ITEMS)
            cell_join(&cell, " ",
                      cell_of(STYLE_PLAIN, "%s=%s", key, format_scalar(item, "-").text));
    size_t count = json_array_size(value) + json_object_size(value);
    if (count > MAX_ITEMS)
        cell_append(&cell, " and %zu more", count - MAX_ITEMS);
    return cell;
}

struct cell format_epoch(const json_t *value)
{
    return format_plain(json_integer_value(value) < 0 ? NULL : value);
}

struct cell format_size(const json_t *value)
{
    return json_is_integer(value) ? cell_of_size(json_integer_value(value)) : format_plain(NULL);
}

struct cell format_duration(const json_t *value)
{
    return json_is_integer(value) ? cell_of_seconds(json_integer_value(value)) : format_plain(NULL);
}

struct cell format_age(const json_t *value)
{
    if (!json_is_string(value))
        return format_plain(NULL);
    return cell_of(STYLE_PLAIN, "%s ago",
                   cell_of_seconds(timestamp_now() - timestamp_parse(value)).text);
}

struct cell format_local_time(const json_t *value)
{
    struct cell cell = {""};
    struct tm local;
    if (localtime_r(&(time_t){timestamp_parse(value)}, &local))
        strftime(cell.text, sizeof cell.text, "%F %T", &local);
    return cell;
}

/* Of a job, a rank, a node or a checkpoint. */
struct cell format_state(const json_t *value)
{
    static const struct {
        const char *state;
        enum style style;
    } styles[] = {
        {"stopped", STYLE_FAINT},  {"finished", STYLE_FAINT}, {"rejected", STYLE_WARNING},
        {"absent", STYLE_WARNING}, {"left", STYLE_WARNING},   {"away", STYLE_WARNING},
        {"stalled", STYLE_BAD},    {"silent", STYLE_BAD},     {"died", STYLE_BAD},
        {"down", STYLE_BAD},       {"damaged", STYLE_BAD},    {"unknown", STYLE_WARNING},
    };
    struct cell cell = format_plain(value);
    for (size_t i = 0; i < COUNT_OF(styles); i++)
        if (strcmp(cell.text, styles[i].state) == 0)
            cell.style = styles[i].style;
    return cell;
}

struct cell format_owner(const json_t *object)
{
    return format_plain(json_object_get(object, *text_of(object, "user") ? "user" : "uid"));
}

/* "checkpoint 4 (epoch 3, step 20)". */
struct cell format_checkpoint(const json_t *checkpoint)
{
    struct cell cell = cell_of(STYLE_PLAIN, "checkpoint %lld (epoch %lld",
                               number_of(checkpoint, "id"), number_of(checkpoint, "epoch"));
    if (has_value(checkpoint, "step"))
        cell_append(&cell, ", step %lld", number_of(checkpoint, "step"));
    cell_append(&cell, ")");
    return cell;
}
