#include "client/cli/terminal/printer.h"

#include <langinfo.h>
#include <limits.h>
#include <locale.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <unistd.h>
#include <wchar.h>

enum {
    /* For a terminal that does not know its size, such as a serial line. */
    DEFAULT_WIDTH = 80,
    DEFAULT_HEIGHT = 24,
};

static bool user_has_utf8;

void printer_set_locale(void)
{
    setlocale(LC_CTYPE, "");
    user_has_utf8 = strcmp(nl_langinfo(CODESET), "UTF-8") == 0;
    if (!user_has_utf8)
        setlocale(LC_CTYPE, "C.UTF-8");
}

const char *printer_glyph(const char *unicode, const char *ascii)
{
    return user_has_utf8 ? unicode : ascii;
}

bool printer_supports_escapes(FILE *out)
{
    const char *kind = getenv("TERM");
    return isatty(fileno(out)) && kind && *kind && strcmp(kind, "dumb") != 0;
}

struct printer printer_for(FILE *out)
{
    struct winsize size;
    if (ioctl(fileno(out), TIOCGWINSZ, &size) < 0)
        return (struct printer){.out = out, .width = INT_MAX, .height = INT_MAX};
    const char *no_colour = getenv("NO_COLOR");
    return (struct printer){.out = out,
                            .terminal = true,
                            .colour = printer_supports_escapes(out) && !(no_colour && *no_colour),
                            .width = size.ws_col ? size.ws_col : DEFAULT_WIDTH,
                            .height = size.ws_row ? size.ws_row : DEFAULT_HEIGHT};
}

struct character {
    size_t bytes;
    int width;
    bool masked; /* it is shown as a question mark */
};

/* These would reverse the direction of the rest of a row. */
static bool sets_direction(wchar_t wide)
{
    return (wide >= 0x202a && wide <= 0x202e) || (wide >= 0x2066 && wide <= 0x2069);
}

/* A pipe gets names as they are. A terminal gets only what it can show. */
static struct character character_at(const struct printer *printer, const char *text)
{
    wchar_t wide;
    size_t bytes = mbrtowc(&wide, text, MB_LEN_MAX, &(mbstate_t){0});
    if (bytes > MB_LEN_MAX)
        return (struct character){1, 1, printer->terminal};
    int width = wcwidth(wide);
    if (printer->terminal && (width < 0 || sets_direction(wide) || (bytes > 1 && !user_has_utf8)))
        return (struct character){bytes, 1, true};
    return (struct character){bytes, abs(width), false};
}

static int measure(const struct printer *printer, const char *text, const char *end)
{
    int width = 0;
    for (struct character next; text < end; text += next.bytes)
        width += (next = character_at(printer, text)).width;
    return width;
}

int printer_measure(const struct printer *printer, const char *text)
{
    return measure(printer, text, strchr(text, '\0'));
}

/* Where the longest start of the text ends that is no wider than that. */
static const char *skip_columns(const struct printer *printer, const char *text, int width)
{
    for (struct character next; *text; text += next.bytes)
        if ((width -= (next = character_at(printer, text)).width) < 0)
            break;
    return text;
}

static void put(struct printer *printer, enum style style, const char *text, const char *end)
{
    static const char *const styles[] = {
        [STYLE_TITLE] = "1",    [STYLE_FAINT] = "2",    [STYLE_GOOD] = "32",
        [STYLE_NOTABLE] = "36", [STYLE_WARNING] = "33", [STYLE_BAD] = "31"};
    int start = printer->column;
    printer->column += measure(printer, text, end);
    if (printer->full_screen && printer->column > printer->width)
        end = skip_columns(printer, text, printer->width - start);
    if (printer->hidden || text == end)
        return;

    fprintf(printer->out, "%*s", start - printer->written, "");
    printer->written = start + measure(printer, text, end);
    style = printer->faded ? STYLE_FAINT : style;
    bool styled = printer->colour && style != STYLE_PLAIN;
    if (styled)
        fprintf(printer->out, "\033[%sm", styles[style]);
    for (struct character next; text < end; text += next.bytes) {
        next = character_at(printer, text);
        fwrite(next.masked ? "?" : text, 1, next.masked ? 1 : next.bytes, printer->out);
    }
    if (styled)
        fputs("\033[m", printer->out);
}

void printer_put(struct printer *printer, enum style style, const char *text)
{
    put(printer, style, text, strchr(text, '\0'));
}

void printer_put_shortened(struct printer *printer, enum style style, const char *text, int width,
                           int head)
{
    int excess = printer_measure(printer, text) - width;
    if (excess > 0) {
        const char *gap = skip_columns(printer, text, head);
        put(printer, style, text, gap);
        printer_put(printer, style, printer_glyph("…", "~"));
        /* One column more makes room for that mark. A wide character may take another. */
        text = skip_columns(printer, gap, excess + 1);
        if (measure(printer, gap, text) <= excess)
            text = skip_columns(printer, gap, excess + 2);
    }
    printer_put(printer, style, text);
}

void printer_put_wrapped(struct printer *printer, enum style style, const char *text)
{
    int indent = printer->column;
    for (;;) {
        const char *end = skip_columns(printer, text, printer->width - indent);
        const char *space = *end ? memrchr(text, ' ', (size_t)(end - text) + 1) : end;
        end = space ? space : strchrnul(end, ' ');
        put(printer, style, text, end);
        if (!*end)
            return;
        text = end + 1;
        printer_end_line(printer);
        printer->column = indent;
    }
}

/* On the full screen, a newline at the bottom would scroll, and erasing a full line cuts it. */
void printer_end_line(struct printer *printer)
{
    if (!printer->hidden) {
        if (printer->full_screen && printer->written < printer->width)
            fputs("\033[K", printer->out);
        fputs(printer->full_screen ? "\r\033[B" : "\n", printer->out);
    }
    printer->line++;
    printer->column = printer->written = 0;
}

void printer_put_line(struct printer *printer, enum style style, const char *text)
{
    printer_put(printer, style, text);
    printer_end_line(printer);
}
