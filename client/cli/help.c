#include "client/cli/help.h"

#include <ctype.h>

#include "client/cli/command_table.h"
#include "client/cli/terminal/cell.h"

enum {
    TEXT_WIDTH = 80,
    INDENT = 2,
    TERM_WIDTH = 24,
};

static void put_paragraph(struct printer *printer, enum style style, const char *text)
{
    printer_end_line(printer);
    printer_put_wrapped(printer, style, text);
    printer_end_line(printer);
}

static void put_item(struct printer *printer, const char *term, const char *value,
                     const char *meaning)
{
    printer->column = INDENT;
    printer_put(printer, STYLE_PLAIN,
                cell_of(STYLE_PLAIN, "%s%s%s", term, *value ? " " : "", value).text);
    printer->column = INDENT + TERM_WIDTH;
    printer_put_wrapped(printer, STYLE_PLAIN, meaning);
    printer_end_line(printer);
}

static void put_options(struct printer *printer, const struct command *command)
{
    put_paragraph(printer, STYLE_TITLE, command ? "Options:" : "Options of all commands:");
    for (enum option_id option = OPTION_FIRST; option < OPTION_COUNT; option++) {
        const struct option_spec *spec = &option_specs[option];
        if (command_takes_option(command, option) && !(command && option == OPTION_VERSION))
            put_item(printer, cell_of(STYLE_PLAIN, "--%s", spec->name).text,
                     spec->value ? spec->value : "", spec->help);
    }
}

static void put_program(struct printer *printer)
{
    printer_put_line(printer, STYLE_PLAIN, "Usage: epochctl COMMAND [OPTION]...");
    put_paragraph(printer, STYLE_TITLE, "Commands:");
    for (size_t i = 0; command_table[i]; i++)
        put_item(printer, command_table[i]->name, command_table[i]->usage,
                 command_table[i]->summary);
    put_options(printer, NULL);
    put_paragraph(printer, STYLE_PLAIN, "`epochctl COMMAND --help` has a command's own options.");
    put_paragraph(printer, STYLE_PLAIN,
                  "Exit status: 0 done, 1 refused or failed, 2 bad usage, 3 no daemon, 4 damage "
                  "found, 5 the job did not save in time, 6 the job has finished.");
}

static void put_command(struct printer *printer, const struct command *command)
{
    struct cell usage = cell_of(STYLE_PLAIN, "Usage: epochctl %s", command->name);
    if (command->subject == SUBJECT_COMMAND)
        cell_append(&usage, " [OPTION]...");
    cell_join(&usage, " ", cell_of(STYLE_PLAIN, "%s", command->usage));
    if (command->subject != SUBJECT_COMMAND)
        cell_append(&usage, " [OPTION]...");
    printer_put_line(printer, STYLE_PLAIN, usage.text);
    struct cell about = cell_of(STYLE_PLAIN, "%s. %s", command->summary, command->details);
    about.text[0] = (char)toupper(about.text[0]);
    put_paragraph(printer, STYLE_PLAIN, about.text);
    put_options(printer, command);
}

void help_print(const struct command *command)
{
    struct printer printer = printer_for(stdout);
    printer.width = TEXT_WIDTH;
    if (command)
        put_command(&printer, command);
    else
        put_program(&printer);
}
