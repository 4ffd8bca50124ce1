#include "client/cli/terminal/prompt.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>
#include <strings.h>
#include <unistd.h>

#include "client/cli/terminal/progress.h"

void prompt_warn(const char *text)
{
    progress_clear();
    fprintf(stderr, "epochctl: %s\n", text);
}

void prompt_say(const char *format, ...)
{
    char text[2 * LIMIT_TEXT_BYTES];
    va_list arguments;
    va_start(arguments, format);
    text_vformat(text, sizeof text, format, arguments);
    va_end(arguments);
    text_clean(text);
    prompt_warn(text);
}

/* A script has nobody to answer, and means what it says. */
bool prompt_would_ask(bool assume_yes)
{
    return !assume_yes && isatty(STDIN_FILENO);
}

bool prompt_confirm(bool assume_yes, struct error *error, const char *question, ...)
{
    if (!prompt_would_ask(assume_yes))
        return true;
    progress_clear();
    va_list arguments;
    va_start(arguments, question);
    vfprintf(stderr, question, arguments);
    va_end(arguments);
    fputs(" [y/N] ", stderr);
    char answer[16] = "";
    if (fgets(answer, sizeof answer, stdin))
        answer[strcspn(answer, " \r\n")] = '\0';
    else
        fputc('\n', stderr);
    progress_restart();
    return strcasecmp(answer, "y") == 0 || strcasecmp(answer, "yes") == 0 ||
           fail(error, ERROR_INVALID, "nothing was changed");
}
