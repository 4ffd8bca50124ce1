/* `epochctl ping`: whether the daemon answers. */
#pragma once

#include "client/cli/commands/command.h"

extern const struct command ping_command;
