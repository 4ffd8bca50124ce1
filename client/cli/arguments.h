/* The command line. */
#pragma once

#include <limits.h>

#include "client/cli/command_table.h"

struct flag {
    const char *name;
    char letter;       /* stands for it in struct command */
    const char *value; /* what it takes, or NULL */
    const char *help;
};

/* Ends with a NULL name. */
extern const struct flag flags[];

/* Whether it has a use with that command, which may be NULL. */
bool flag_suits(const struct flag *flag, const struct command *command);

struct arguments {
    struct invocation invocation;
    bool given[UCHAR_MAX + 1]; /* by a flag's letter */
    char **words;              /* the command and its arguments */
    int count;
};

/* Reads the options, and leaves the other words. It may reorder `argv`, which must outlive it. */
bool arguments_read_options(struct arguments *arguments, int argc, char **argv,
                            struct error *error);
/* Then chooses the command, and checks the rest. With --help or --version there may be none. */
bool arguments_read_words(struct arguments *arguments, struct error *error);
