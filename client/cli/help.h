/* --help, from the tables of commands and of options. */
#pragma once

#include "client/cli/commands/command.h"

/* Describes that command, or with NULL the whole program. */
void help_print(const struct command *command);
