/* JSON objects in aligned columns. */
#pragma once

#include "client/cli/terminal/cell.h"

enum {
    TABLE_MAX_COLUMNS = 16,
    TABLE_GAP = 2,
};

/* A list of these ends with a NULL title. */
struct column {
    const char *title;
    const char *key; /* without one, the formatter gets the whole object */
    formatter *format;
    enum {
        COLUMN_RIGHT = 1,    /* as numbers are aligned */
        COLUMN_OPTIONAL = 2, /* the column is left out if it would be empty */
        COLUMN_NOTE = 4,     /* a last column, which goes below its row if there is no room */
    } flags;
    int drop_order; /* table_fit() drops the highest first, and never 0 */
};

struct table {
    const struct column *columns;
    int widths[TABLE_MAX_COLUMNS]; /* 0 for one that is left out */
};

/* Gives each column the width of its widest cell. The table borrows `columns`. */
struct table table_measure(const struct printer *printer, const struct column *columns,
                           const json_t *rows);
/* With a gap after the last column. */
int table_width(const struct table *table);
/* Drops columns until it is no wider than that, or none may be dropped. */
void table_fit(struct table *table, int width);
/* A NULL row is the titles. The line is left open, after a gap. */
void table_put_row(struct printer *printer, const struct table *table, const json_t *row);

/* A line about the row above. */
void table_put_note(struct printer *printer, const struct cell *note);

/* These write to standard output. */
void table_print(const struct column *columns, const json_t *rows, const char *if_empty);
/* After an empty line. Without rows it prints nothing. */
void table_print_section(const struct column *columns, const json_t *rows);
/* One object, a line for each field that has a value. */
void table_print_record(const struct column *fields, const json_t *object);
