/* `epochctl pin`: keeps a checkpoint from being pruned. */
#pragma once

#include "client/cli/commands/command.h"

extern const struct command pin_command;

/* For `unpin` too. Gives the checkpoint. */
json_t *pin_set(struct invocation *invocation, bool pinned, struct error *error);
void pin_print(const json_t *checkpoint);
