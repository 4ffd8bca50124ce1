/* `epochctl ls`: a job's checkpoints, or with --dir those in a directory. */
#pragma once

#include "client/cli/commands/command.h"

extern const struct command ls_command;
