/* A short text with a style, such as one cell of a table. It is passed by value. */
#pragma once

#include <jansson.h>
#include <stdint.h>

#include "client/cli/terminal/printer.h"
#include "common/text.h"

struct cell {
    char text[2048]; /* longer text is cut, and control characters are replaced */
    enum style style;
};

/* Turns a JSON value, which may be NULL, into a cell. */
typedef struct cell formatter(const json_t *value);

struct cell cell_empty(void);
PRINTF_LIKE(2) struct cell cell_of(enum style style, const char *format, ...);
PRINTF_LIKE(2) void cell_append(struct cell *cell, const char *format, ...);
/* Appends `part` if it is not empty, after `separator` if the cell is not. The worse style wins. */
void cell_join(struct cell *cell, const char *separator, struct cell part);

/* "1.5 GiB". */
struct cell cell_of_size(int64_t bytes);
/* "3 min". */
struct cell cell_of_seconds(int64_t seconds);
/* "1 rank", "2 ranks". */
struct cell cell_of_count(int64_t count, const char *noun);
/* A bar of `width` columns, filled by `share`, from 0 to 1. */
struct cell cell_of_bar(double share, int width);
