/* `epochctl drain`: empties a node, takes it back, or forgets it. */
#pragma once

#include "client/cli/commands/command.h"

extern const struct command drain_command;
