/* JSON values as short texts, in human units. A value that is absent gives an empty cell. */
#pragma once

#include <jansson.h>
#include <stdint.h>

#include "client/cli/terminal/printer.h"
#include "common/error.h"

struct cell {
    char text[2048];
    enum style style;
};

PRINTF_LIKE(2) struct cell cell_of(enum style style, const char *format, ...);
PRINTF_LIKE(2) void cell_append(struct cell *cell, const char *format, ...);
/* Appends `part` if it is not empty, after `separator` if the cell is not. The worse tone wins. */
void cell_join(struct cell *cell, const char *separator, struct cell part);

struct cell cell_of_size(int64_t bytes);
struct cell cell_of_seconds(int64_t seconds);
/* "1 rank", "2 ranks". */
struct cell cell_of_count(int64_t count, const char *noun);
struct cell cell_of_bar(double share, int width);
/* "3.0 GiB of 4.0 GiB", in a tone that warns as it nears the limit, which may be absent. */
struct cell cell_of_share(const json_t *used, const json_t *limit,
                          struct cell (*format)(const json_t *));

typedef struct cell formatter(const json_t *value);
formatter format_plain, format_epoch, format_size, format_duration, format_age, format_local_time,
    format_state;
/* These take an object: one with `uid` and `user`, and one with `id`, `epoch` and `step`. */
formatter format_owner, format_checkpoint;
