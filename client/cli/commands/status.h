/* `epochctl status`: this node, and what each user has on it. */
#pragma once

#include "client/cli/commands/command.h"

extern const struct command status_command;
