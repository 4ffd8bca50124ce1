/* `epochctl verify`: has the nodes check a job's copies. */
#pragma once

#include "client/cli/commands/command.h"

extern const struct command verify_command;
