/* JSON values in aligned columns and in human units. */
#pragma once

#include <jansson.h>

struct cell {
    char text[2048];
};

typedef struct cell formatter(const json_t *value);
formatter format_plain, format_epoch, format_size, format_duration, format_age, format_user;

/* A list of these ends with a NULL title. */
struct field {
    const char *title, *key;
    formatter *format;
};

void table_print(const struct field *columns, const json_t *rows, const char *if_empty);
/* One object, a line for each field that has a value. */
void table_print_record(const struct field *fields, const json_t *object);
