/* `epochctl top`: the live view of the node and its jobs. */
#pragma once

#include "client/cli/commands/command.h"

extern const struct command web_command;
