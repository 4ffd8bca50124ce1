/* `epochctl wait`: waits for a commit. */
#pragma once

#include "client/cli/commands/command.h"

extern const struct command wait_command;
