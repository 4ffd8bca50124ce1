/* `epochctl export`: writes a checkpoint out as plain files. */
#pragma once

#include "client/cli/commands/command.h"

extern const struct command export_command;
