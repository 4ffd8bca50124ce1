/* `epochctl rebuild`: remakes the catalog. */
#pragma once

#include "client/cli/commands/command.h"

extern const struct command rebuild_command;
