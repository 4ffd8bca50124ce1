#include "client/cli/json/rows.h"

#include "client/cli/json/field.h"
#include "common/scope.h"

void rows_sort(json_t *rows, int (*compare)(const void *, const void *))
{
    size_t count = json_array_size(rows);
    scoped_memory json_t **sorted = calloc(count + 1, sizeof(json_t *));
    if (!sorted)
        return;
    for (size_t i = 0; i < count; i++)
        sorted[i] = json_incref(json_array_get(rows, i));
    qsort(sorted, count, sizeof(json_t *), compare);
    for (size_t i = 0; i < count; i++)
        json_array_set_new(rows, i, sorted[i]);
}

int rows_compare_names(const void *left, const void *right)
{
    const json_t *a = *(json_t *const *)left;
    const json_t *b = *(json_t *const *)right;
    if (number_of(a, "uid") != number_of(b, "uid"))
        return number_of(a, "uid") < number_of(b, "uid") ? -1 : 1;
    return strverscmp(text_of(a, "name"), text_of(b, "name"));
}

json_t *rows_find(const json_t *rows, const char *key, const char *text)
{
    for (size_t i = json_array_size(rows); i-- > 0;)
        if (has_text(json_array_get(rows, i), key, text))
            return json_array_get(rows, i);
    return NULL;
}
