/* `epochctl report`: what failures have cost. */
#pragma once

#include "client/cli/commands/command.h"

extern const struct command report_command;
