/* `epochctl jobs`: a row for each job. */
#pragma once

#include "client/cli/commands/command.h"

extern const struct command jobs_command;
