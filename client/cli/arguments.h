/* The command line. It is read in two steps, since completion needs only the first. */
#pragma once

#include "client/cli/commands/command.h"
#include "client/cli/invocation/options.h"

struct arguments {
    const struct command *command;
    struct invocation invocation;
    bool given[OPTION_COUNT];
    char **words; /* what is not an option: the command's name, and its arguments */
    int word_count, words_after_dashes;
};

/* Reads the options, and leaves the other words. It may reorder `argv`, which must outlive it. */
bool arguments_read_options(struct arguments *arguments, int argc, char **argv,
                            struct error *error);
/* Then chooses the command, and checks the rest. With --help or --version there may be none. */
bool arguments_read_words(struct arguments *arguments, struct error *error);
