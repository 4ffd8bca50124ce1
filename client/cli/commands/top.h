/* The live view. */
#pragma once

#include "client/cli/command_table.h"

/* Until the user quits. It rides out a daemon that goes away. */
bool top_watch(struct invocation *invocation, struct error *error);
/* One frame, from the report of command_top(). */
void top_show(const json_t *result);
