/* `epochctl import`: takes in an export, or another tool's checkpoint. */
#pragma once

#include "client/cli/commands/command.h"

extern const struct command import_command;
