/* `epochctl delete-backup`: deletes a job's backups, so that it starts over. */
#pragma once

#include "client/cli/commands/command.h"

extern const struct command delete_backup_command;
