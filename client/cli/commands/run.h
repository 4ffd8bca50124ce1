/* `epochctl run`: as `backup`, and the job then ends. */
#pragma once

#include "client/cli/commands/command.h"

extern const struct command run_command;
