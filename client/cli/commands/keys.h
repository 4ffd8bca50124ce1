/* `epochctl keys`: changes a cluster's key file. */
#pragma once

#include "client/cli/commands/command.h"

extern const struct command keys_command;
