/* Checkpoints, for people. */
#pragma once

#include "client/cli/terminal/cell.h"

/* One, with a line for each field. */
void checkpoint_view_print(const json_t *checkpoint);
void checkpoint_view_print_table(const json_t *checkpoints);
/* The field "problem": "ok" if it is null. */
struct cell checkpoint_view_format_problem(const json_t *problem);
