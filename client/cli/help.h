#pragma once

#include "client/cli/commands.h"

/* Describes that command, or with NULL the whole program. */
void help_print(const struct command *command);
