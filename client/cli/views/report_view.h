/* The result of `epochctl report`. */
#pragma once

#include <jansson.h>

/* Of a single job, it lists the launches too. */
void report_view_print(const json_t *report);
