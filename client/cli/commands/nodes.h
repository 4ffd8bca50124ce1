/* `epochctl nodes`: a row for each node. */
#pragma once

#include "client/cli/commands/command.h"

extern const struct command nodes_command;
