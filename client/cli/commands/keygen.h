/* `epochctl keygen`: writes a key for TCP. */
#pragma once

#include "client/cli/commands/command.h"

extern const struct command keygen_command;
