/* Lines of text for a person: measured in the terminal's columns, and coloured where that suits. */
#pragma once

#include <stdbool.h>
#include <stdio.h>

enum tone {
    TONE_PLAIN,
    TONE_TITLE,
    TONE_FAINT,
    TONE_GOOD,
    TONE_NOTABLE,
    TONE_WARNING,
    TONE_BAD,
};

struct page {
    FILE *out;
    bool terminal, colour;
    int width, height; /* of the terminal; INT_MAX without one */
    bool framed;       /* it is painted over the last frame, and what is too wide is cut off */
    bool hidden;       /* lines are counted, and not written */
    bool faded;        /* every tone is faint, as for what is out of date */
    int line, column;  /* where the next text goes */
    int written;       /* the columns of this line that have been filled */
};

/* Call it first. All our text is UTF-8, whatever the locale. */
void page_set_locale(void);
/* `fancy`, if the user's locale can show it. */
const char *page_glyph(const char *fancy, const char *ascii);
/* Whether it is a terminal that obeys escape sequences. */
bool page_has_cursor(FILE *out);

struct page page_for(FILE *out);
int page_measure(const struct page *page, const char *text);
void page_put(struct page *page, enum tone tone, const char *text);
/* Of a text that is wider than that, it gives the first `head` columns and the end. */
void page_put_within(struct page *page, enum tone tone, const char *text, int width, int head);
/* Breaks it at spaces to fit the page's width, and goes on below where it began. */
void page_put_wrapped(struct page *page, enum tone tone, const char *text);
void page_end_line(struct page *page);
/* The text, and the end of the line. */
void page_put_line(struct page *page, enum tone tone, const char *text);
