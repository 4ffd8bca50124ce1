/* The work behind epochctl.bash, which knows neither the commands nor how to quote. */
#pragma once

enum completion {
    COMPLETION_WORDS = 0,
    /* Bash is to complete a path. No command has these as its exit status. */
    COMPLETION_FILES = 10,
    COMPLETION_DIRECTORIES = 11,
};

/*
 * `text` is the command up to the cursor, and `breaks` is COMP_WORDBREAKS. Prints, one a line, what
 * bash may put in the place of the text after the last break. Nothing in the line is expanded.
 */
enum completion completion_print(const char *text, const char *breaks);
