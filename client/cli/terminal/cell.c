#include "client/cli/terminal/cell.h"

#include <stdarg.h>
#include <string.h>

#include "common/scope.h"

__attribute__((format(printf, 2, 0))) static void append(struct cell *cell, const char *format,
                                                         va_list arguments)
{
    size_t used = strlen(cell->text);
    text_vformat(cell->text + used, sizeof cell->text - used, format, arguments);
    text_clean(cell->text);
}

struct cell cell_empty(void)
{
    return (struct cell){""};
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
    struct cell bar = cell_empty();
    for (int i = 0; i < width; i++)
        cell_append(&bar, "%s",
                    i + 0.5 <= share * width ? printer_glyph("■", "#") : printer_glyph("·", "."));
    return bar;
}
