/* Lines of text for a person: measured in the terminal's columns, and coloured where that suits. */
#pragma once

#include <stdbool.h>
#include <stdio.h>

enum style {
    STYLE_PLAIN,
    STYLE_TITLE,
    STYLE_FAINT,
    STYLE_GOOD,
    STYLE_NOTABLE,
    STYLE_WARNING,
    STYLE_BAD,
};

struct printer {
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
void printer_set_locale(void);
/* `fancy`, if the user's locale can show it. */
const char *printer_glyph(const char *fancy, const char *ascii);
/* Whether it is a terminal that obeys escape sequences. */
bool printer_has_cursor(FILE *out);

struct printer printer_for(FILE *out);
int printer_measure(const struct printer *printer, const char *text);
void printer_put(struct printer *printer, enum style style, const char *text);
/* Of a text that is wider than that, it gives the first `head` columns and the end. */
void printer_put_within(struct printer *printer, enum style style, const char *text, int width,
                        int head);
/* Breaks it at spaces to fit the page's width, and goes on below where it began. */
void printer_put_wrapped(struct printer *printer, enum style style, const char *text);
void printer_end_line(struct printer *printer);
/* The text, and the end of the line. */
void printer_put_line(struct printer *printer, enum style style, const char *text);
