/* `epochctl backup`: sends a running job a save request. */
#pragma once

#include "client/cli/commands/command.h"

extern const struct command backup_command;

/* For `stop` too. It blocks until the commit, and with `stop` until the job has ended. */
json_t *backup_request_save(struct invocation *invocation, bool stop, struct error *error);
void backup_print_save(const json_t *save);
