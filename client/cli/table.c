#include "client/cli/table.h"

enum {
    LABEL_WIDTH = 18,
    /* A note that has less room than this reads better below its row. */
    NARROWEST_NOTE = 32,
};

static struct cell cell_at(const struct field *field, const json_t *row)
{
    return field->format(field->key ? json_object_get(row, field->key) : row);
}

struct table table_measure(const struct page *page, const struct field *columns, const json_t *rows)
{
    struct table table = {columns};
    for (size_t i = 0; columns[i].title; i++) {
        int widest = 0;
        for (size_t row = 0; row < json_array_size(rows); row++) {
            int width = page_measure(page, cell_at(&columns[i], json_array_get(rows, row)).text);
            widest = width > widest ? width : widest;
        }
        int title = page_measure(page, columns[i].title);
        if (widest || !(columns[i].flags & FIELD_OPTIONAL))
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
    for (int level = TABLE_MOST_COLUMNS; level > 0 && table_width(table) > width; level--)
        for (size_t i = 0; table->columns[i].title; i++)
            if (table->columns[i].expendable == level)
                table->widths[i] = 0;
}

static void put_cell(struct page *page, const struct field *column, int width,
                     const struct cell *cell)
{
    int start = page->column;
    int spare = width - page_measure(page, cell->text);
    page->column += column->flags & FIELD_RIGHT && spare > 0 ? spare : 0;
    /* Jobs are often named after directories, which differ towards the end. */
    if (!(column->flags & FIELD_NOTE))
        page_put_within(page, cell->tone, cell->text, width, width / 3);
    else
        page_put_wrapped(page, cell->tone, cell->text);
    page->column = start + width + TABLE_GAP;
}

void table_put_row(struct page *page, const struct table *table, const json_t *row)
{
    for (size_t i = 0; table->columns[i].title; i++) {
        const struct field *column = &table->columns[i];
        if (!table->widths[i])
            continue;
        struct cell cell = row ? cell_at(column, row) : cell_of(TONE_TITLE, "%s", column->title);
        if (!*cell.text && !(column->flags & FIELD_NOTE))
            cell = cell_of(TONE_FAINT, "-");
        put_cell(page, column, table->widths[i], &cell);
    }
}

void table_put_note(struct page *page, const struct cell *note)
{
    if (!*note->text)
        return;
    page_put(page, TONE_FAINT, page_glyph(" └ ", " ` "));
    int room = page->width - page->column;
    if (page->framed)
        page_put_within(page, note->tone, note->text, room, room - room / 3);
    else
        page_put_wrapped(page, note->tone, note->text);
    page_end_line(page);
}

/* Fits it to the page. Gives the column that is to go below its row, if any. */
static const struct field *make_room(struct table *table, const struct page *page)
{
    size_t last = 0;
    while (table->columns[last + 1].title)
        last++;
    int note = table->columns[last].flags & FIELD_NOTE ? table->widths[last] : 0;
    table->widths[last] -= note;
    table_fit(table, page->width + (page->terminal ? TABLE_GAP : 0));
    int room = page->width - table_width(table);
    if (note && room < note && room < NARROWEST_NOTE)
        return &table->columns[last];
    table->widths[last] += note;
    return NULL;
}

void table_print(const struct field *columns, const json_t *rows, const char *if_empty)
{
    if (json_array_size(rows) == 0) {
        puts(if_empty);
        return;
    }
    struct page page = page_for(stdout);
    struct table table = table_measure(&page, columns, rows);
    const struct field *below = make_room(&table, &page);
    table_put_row(&page, &table, NULL);
    page_end_line(&page);
    for (size_t i = 0; i < json_array_size(rows); i++) {
        table_put_row(&page, &table, json_array_get(rows, i));
        page_end_line(&page);
        struct cell note = below ? cell_at(below, json_array_get(rows, i)) : format_plain(NULL);
        table_put_note(&page, &note);
    }
}

void table_print_record(const struct field *fields, const json_t *object)
{
    struct page page = page_for(stdout);
    for (const struct field *field = fields; field->title; field++) {
        struct cell cell = cell_at(field, object);
        if (!*cell.text)
            continue;
        page_put(&page, TONE_TITLE, field->title);
        page.column = LABEL_WIDTH;
        page_put_wrapped(&page, cell.tone, cell.text);
        page_end_line(&page);
    }
}
