/* All commands. */
#pragma once

#include "client/cli/commands/command.h"

/* In the order of --help. It ends with NULL. */
extern const struct command *const command_table[];

/* NULL if there is none of that name. */
const struct command *command_table_find(const char *name);
/* The command that a mistyped word probably means, or NULL. */
const char *command_table_suggest(const char *word);
