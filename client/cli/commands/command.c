#include "client/cli/commands/command.h"

bool command_takes_option(const struct command *command, enum option_id option)
{
    for (size_t i = 0; command && i < COMMAND_MAX_OPTIONS; i++)
        if (command->options[i] == option)
            return true;
    return option >= OPTION_FIRST_COMMON;
}
