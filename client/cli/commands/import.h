/* `epochctl import`: stores an export, or another tool's checkpoint, in a job. */
#pragma once

#include "client/cli/commands/command.h"

extern const struct command import_command;
