/* Writes text for a person: measured in the terminal's columns, and coloured where that suits. */
#pragma once

#include <stdbool.h>
#include <stdio.h>

/* From STYLE_GOOD on, each is worse than the one before. */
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
    bool full_screen;  /* it paints over the last frame, and cuts what is too wide */
    bool hidden;       /* lines are counted, and not written */
    bool faded;        /* every style is faint, as for what is out of date */
    int line, column;  /* where the next text goes */
    int written;       /* the columns of this line that have been filled */
};

/* Call it first. All our text is UTF-8, whatever the locale. */
void printer_set_locale(void);
/* `unicode`, if the user's locale can show it. */
const char *printer_glyph(const char *unicode, const char *ascii);
/* Whether it is a terminal that understands escape sequences. */
bool printer_supports_escapes(FILE *out);

/* At the start of a line. It needs no closing. */
struct printer printer_for(FILE *out);
/* How many columns the text would take. */
int printer_measure(const struct printer *printer, const char *text);
void printer_put(struct printer *printer, enum style style, const char *text);
/* Of a text that is wider than `width`, it puts the first `head` columns, an ellipsis and the end.
 */
void printer_put_shortened(struct printer *printer, enum style style, const char *text, int width,
                           int head);
/* Breaks it at spaces to fit the width, and goes on below where it began. */
void printer_put_wrapped(struct printer *printer, enum style style, const char *text);
void printer_end_line(struct printer *printer);
/* The text, and the end of the line. */
void printer_put_line(struct printer *printer, enum style style, const char *text);
