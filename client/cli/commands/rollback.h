/* `epochctl rollback`: rejects the checkpoints that are newer than one. */
#pragma once

#include "client/cli/commands/command.h"

extern const struct command rollback_command;
