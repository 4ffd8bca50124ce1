/* `epochctl show`: all about one job. */
#pragma once

#include "client/cli/commands/command.h"

extern const struct command show_command;
