/* `epochctl rm`: deletes a checkpoint, a series or a job. */
#pragma once

#include "client/cli/commands/command.h"

extern const struct command rm_command;

/* For `delete-backup` too. Asks the user, and then makes the request `tag`. */
json_t *rm_delete_selected(struct invocation *invocation, pb_size_t tag, struct error *error);
void rm_print(const json_t *deletion);
