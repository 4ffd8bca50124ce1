#include "client/cli/page.h"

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
    USUAL_WIDTH = 80,
    USUAL_HEIGHT = 24,
};

static bool user_has_utf8;

void page_set_locale(void)
{
    setlocale(LC_CTYPE, "");
    user_has_utf8 = strcmp(nl_langinfo(CODESET), "UTF-8") == 0;
    if (!user_has_utf8)
        setlocale(LC_CTYPE, "C.UTF-8");
}

const char *page_glyph(const char *fancy, const char *ascii)
{
    return user_has_utf8 ? fancy : ascii;
}

bool page_has_cursor(FILE *out)
{
    const char *kind = getenv("TERM");
    return isatty(fileno(out)) && kind && *kind && strcmp(kind, "dumb") != 0;
}

struct page page_for(FILE *out)
{
    struct winsize size;
    if (ioctl(fileno(out), TIOCGWINSZ, &size) < 0)
        return (struct page){.out = out, .width = INT_MAX, .height = INT_MAX};
    const char *no_colour = getenv("NO_COLOR");
    return (struct page){.out = out,
                         .terminal = true,
                         .colour = page_has_cursor(out) && !(no_colour && *no_colour),
                         .width = size.ws_col ? size.ws_col : USUAL_WIDTH,
                         .height = size.ws_row ? size.ws_row : USUAL_HEIGHT};
}

struct character {
    size_t bytes;
    int width;
    bool masked; /* it is shown as a question mark */
};

/* These would turn the rest of a row round. */
static bool sets_direction(wchar_t wide)
{
    return (wide >= 0x202a && wide <= 0x202e) || (wide >= 0x2066 && wide <= 0x2069);
}

/* A pipe gets names as they are. A terminal gets only what it can show. */
static struct character character_at(const struct page *page, const char *text)
{
    wchar_t wide;
    size_t bytes = mbrtowc(&wide, text, MB_LEN_MAX, &(mbstate_t){0});
    if (bytes > MB_LEN_MAX)
        return (struct character){1, 1, page->terminal};
    int width = wcwidth(wide);
    if (page->terminal && (width < 0 || sets_direction(wide) || (bytes > 1 && !user_has_utf8)))
        return (struct character){bytes, 1, true};
    return (struct character){bytes, abs(width), false};
}

static int measure(const struct page *page, const char *text, const char *end)
{
    int width = 0;
    for (struct character next; text < end; text += next.bytes)
        width += (next = character_at(page, text)).width;
    return width;
}

int page_measure(const struct page *page, const char *text)
{
    return measure(page, text, strchr(text, '\0'));
}

/* Where the longest start of the text ends that is no wider than that. */
static const char *skip(const struct page *page, const char *text, int width)
{
    for (struct character next; *text; text += next.bytes)
        if ((width -= (next = character_at(page, text)).width) < 0)
            break;
    return text;
}

static void put(struct page *page, enum tone tone, const char *text, const char *end)
{
    static const char *const styles[] = {
        [TONE_TITLE] = "1",    [TONE_FAINT] = "2",    [TONE_GOOD] = "32",
        [TONE_NOTABLE] = "36", [TONE_WARNING] = "33", [TONE_BAD] = "31"};
    int start = page->column;
    page->column += measure(page, text, end);
    if (page->framed && page->column > page->width)
        end = skip(page, text, page->width - start);
    if (page->hidden || text == end)
        return;

    fprintf(page->out, "%*s", start - page->written, "");
    page->written = start + measure(page, text, end);
    tone = page->faded ? TONE_FAINT : tone;
    bool styled = page->colour && tone != TONE_PLAIN;
    if (styled)
        fprintf(page->out, "\033[%sm", styles[tone]);
    for (struct character next; text < end; text += next.bytes) {
        next = character_at(page, text);
        fwrite(next.masked ? "?" : text, 1, next.masked ? 1 : next.bytes, page->out);
    }
    if (styled)
        fputs("\033[m", page->out);
}

void page_put(struct page *page, enum tone tone, const char *text)
{
    put(page, tone, text, strchr(text, '\0'));
}

void page_put_within(struct page *page, enum tone tone, const char *text, int width, int head)
{
    int excess = page_measure(page, text) - width;
    if (excess > 0) {
        const char *gap = skip(page, text, head);
        put(page, tone, text, gap);
        page_put(page, tone, page_glyph("…", "~"));
        /* One column more makes room for that mark. A wide character may take another. */
        text = skip(page, gap, excess + 1);
        if (measure(page, gap, text) <= excess)
            text = skip(page, gap, excess + 2);
    }
    page_put(page, tone, text);
}

void page_put_wrapped(struct page *page, enum tone tone, const char *text)
{
    int indent = page->column;
    for (;;) {
        const char *end = skip(page, text, page->width - indent);
        const char *space = *end ? memrchr(text, ' ', (size_t)(end - text) + 1) : end;
        end = space ? space : strchrnul(end, ' ');
        put(page, tone, text, end);
        if (!*end)
            return;
        text = end + 1;
        page_end_line(page);
        page->column = indent;
    }
}

/* In a frame, a new line at the foot would scroll, and erasing in a full line takes its end. */
void page_end_line(struct page *page)
{
    if (!page->hidden) {
        if (page->framed && page->written < page->width)
            fputs("\033[K", page->out);
        fputs(page->framed ? "\r\033[B" : "\n", page->out);
    }
    page->line++;
    page->column = page->written = 0;
}

void page_put_line(struct page *page, enum tone tone, const char *text)
{
    page_put(page, tone, text);
    page_end_line(page);
}
