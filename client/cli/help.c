#include "client/cli/help.h"

#include <ctype.h>

#include "client/cli/arguments.h"
#include "client/cli/format.h"

enum {
    TEXT_WIDTH = 80,
    INDENT = 2,
    TERM_WIDTH = 22,
};

static void put_paragraph(struct page *page, enum tone tone, const char *text)
{
    page_end_line(page);
    page_put_wrapped(page, tone, text);
    page_end_line(page);
}

static void put_item(struct page *page, const char *term, const char *value, const char *meaning)
{
    page->column = INDENT;
    page_put(page, TONE_PLAIN, cell_of(TONE_PLAIN, "%s%s%s", term, *value ? " " : "", value).text);
    page->column = INDENT + TERM_WIDTH;
    page_put_wrapped(page, TONE_PLAIN, meaning);
    page_end_line(page);
}

static void put_flags(struct page *page, const struct command *command)
{
    put_paragraph(page, TONE_TITLE, command ? "Options:" : "Options of all commands:");
    for (const struct flag *flag = flags; flag->name; flag++)
        if (flag_suits(flag, command) && !(command && flag->letter == 'V'))
            put_item(page, cell_of(TONE_PLAIN, "--%s", flag->name).text,
                     flag->value ? flag->value : "", flag->help);
}

static void put_program(struct page *page)
{
    page_put_line(page, TONE_PLAIN, "Usage: epochctl COMMAND [OPTION]...");
    put_paragraph(page, TONE_TITLE, "Commands:");
    for (const struct command *command = commands; command->name; command++)
        put_item(page, command->name, command->arguments, command->summary);
    put_flags(page, NULL);
    put_paragraph(page, TONE_PLAIN, "`epochctl COMMAND --help` has a command's own options.");
    put_paragraph(page, TONE_PLAIN,
                  "Exit status: 0 done, 1 refused or failed, 2 bad usage, 3 no daemon, 4 damage "
                  "found, 5 the job did not save in time, 6 the job has finished.");
}

static void put_command(struct page *page, const struct command *command)
{
    struct cell usage = cell_of(TONE_PLAIN, "Usage: epochctl %s", command->name);
    cell_join(&usage, " ", cell_of(TONE_PLAIN, "%s", command->arguments));
    cell_append(&usage, " [OPTION]...");
    page_put_line(page, TONE_PLAIN, usage.text);
    struct cell about = cell_of(TONE_PLAIN, "%s. %s", command->summary, command->details);
    about.text[0] = (char)toupper(about.text[0]);
    put_paragraph(page, TONE_PLAIN, about.text);
    put_flags(page, command);
}

void help_print(const struct command *command)
{
    struct page page = page_for(stdout);
    page.width = TEXT_WIDTH;
    if (command)
        put_command(&page, command);
    else
        put_program(&page);
}
