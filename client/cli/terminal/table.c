#include "client/cli/terminal/table.h"

enum {
    LABEL_WIDTH = 18,
    /* A note that has less room than this reads better below its row. */
    NARROWEST_NOTE = 32,
};

static struct cell cell_at(const struct column *column, const json_t *row)
{
    return column->format(column->key ? json_object_get(row, column->key) : row);
}

struct table table_measure(const struct printer *printer, const struct column *columns,
                           const json_t *rows)
{
    struct table table = {columns};
    for (size_t i = 0; columns[i].title; i++) {
        int widest = 0;
        for (size_t row = 0; row < json_array_size(rows); row++) {
            int width =
                printer_measure(printer, cell_at(&columns[i], json_array_get(rows, row)).text);
            widest = width > widest ? width : widest;
        }
        int title = printer_measure(printer, columns[i].title);
        if (widest || !(columns[i].flags & COLUMN_OPTIONAL))
            table.widths[i] = widest > title ? widest : title;
    }
    return table;
}

int table_width(const struct table *table)
{
    int width = 0;
    for (size_t i = 0; table->columns[i].title; i++)
        width += table->widths[i] ? table->widths[i] + TABLE_GAP : 0;
    return width;
}

void table_fit(struct table *table, int width)
{
    for (int level = TABLE_MAX_COLUMNS; level > 0 && table_width(table) > width; level--)
        for (size_t i = 0; table->columns[i].title; i++)
            if (table->columns[i].drop_order == level)
                table->widths[i] = 0;
}

static void put_cell(struct printer *printer, const struct column *column, int width,
                     const struct cell *cell)
{
    int start = printer->column;
    int spare = width - printer_measure(printer, cell->text);
    printer->column += column->flags & COLUMN_RIGHT && spare > 0 ? spare : 0;
    /* Jobs are often named after directories, which differ towards the end. */
    if (!(column->flags & COLUMN_NOTE))
        printer_put_shortened(printer, cell->style, cell->text, width, width / 3);
    else
        printer_put_wrapped(printer, cell->style, cell->text);
    printer->column = start + width + TABLE_GAP;
}

void table_put_row(struct printer *printer, const struct table *table, const json_t *row)
{
    for (size_t i = 0; table->columns[i].title; i++) {
        const struct column *column = &table->columns[i];
        if (!table->widths[i])
            continue;
        struct cell cell = row ? cell_at(column, row) : cell_of(STYLE_TITLE, "%s", column->title);
        if (!*cell.text && !(column->flags & COLUMN_NOTE))
            cell = cell_of(STYLE_FAINT, "-");
        put_cell(printer, column, table->widths[i], &cell);
    }
}

void table_put_note(struct printer *printer, const struct cell *note)
{
    if (!*note->text)
        return;
    printer_put(printer, STYLE_FAINT, printer_glyph(" └ ", " ` "));
    int room = printer->width - printer->column;
    if (printer->full_screen)
        printer_put_shortened(printer, note->style, note->text, room, room - room / 3);
    else
        printer_put_wrapped(printer, note->style, note->text);
    printer_end_line(printer);
}

/* Drops columns that do not fit. Gives the column that is to go below its row, if any. */
static const struct column *fit_to_width(struct table *table, const struct printer *printer)
{
    size_t last = 0;
    while (table->columns[last + 1].title)
        last++;
    int note = table->columns[last].flags & COLUMN_NOTE ? table->widths[last] : 0;
    table->widths[last] -= note;
    table_fit(table, printer->width + (printer->terminal ? TABLE_GAP : 0));
    int room = printer->width - table_width(table);
    if (note && room < note && room < NARROWEST_NOTE)
        return &table->columns[last];
    table->widths[last] += note;
    return NULL;
}

void table_print(const struct column *columns, const json_t *rows, const char *if_empty)
{
    if (json_array_size(rows) == 0) {
        puts(if_empty);
        return;
    }
    struct printer printer = printer_for(stdout);
    struct table table = table_measure(&printer, columns, rows);
    const struct column *below = fit_to_width(&table, &printer);
    table_put_row(&printer, &table, NULL);
    printer_end_line(&printer);
    for (size_t i = 0; i < json_array_size(rows); i++) {
        table_put_row(&printer, &table, json_array_get(rows, i));
        printer_end_line(&printer);
        struct cell note = below ? cell_at(below, json_array_get(rows, i)) : cell_empty();
        table_put_note(&printer, &note);
    }
}

void table_print_section(const struct column *columns, const json_t *rows)
{
    if (json_array_size(rows) == 0)
        return;
    putchar('\n');
    table_print(columns, rows, "");
}

void table_print_record(const struct column *fields, const json_t *object)
{
    struct printer printer = printer_for(stdout);
    for (const struct column *column = fields; column->title; column++) {
        struct cell cell = cell_at(column, object);
        if (!*cell.text)
            continue;
        printer_put(&printer, STYLE_TITLE, column->title);
        printer.column = LABEL_WIDTH;
        printer_put_wrapped(&printer, cell.style, cell.text);
        printer_end_line(&printer);
    }
}
