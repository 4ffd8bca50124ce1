/* `epochctl unpin`: undoes `pin`. */
#pragma once

#include "client/cli/commands/command.h"

extern const struct command unpin_command;
