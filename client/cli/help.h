#pragma once

#include "client/cli/command_table.h"

/* Describes that command, or with NULL the whole program. */
void help_print(const struct command *command);
