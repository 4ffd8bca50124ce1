#include "daemon/base/memory.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>

void *memory_require(void *allocated)
{
    if (!allocated)
        abort();
    return allocated;
}

void *memory_zeroed(size_t count, size_t size)
{
    return memory_require(calloc(count ? count : 1, size ? size : 1));
}

void *memory_copy(const void *data, size_t size)
{
    void *copy = memory_zeroed(1, size);
    return size ? memcpy(copy, data, size) : copy;
}

char *memory_copy_text(const char *text)
{
    return memory_require(strdup(text));
}

char *memory_format(const char *format, ...)
{
    char *text;
    va_list arguments;
    va_start(arguments, format);
    int length = vasprintf(&text, format, arguments);
    va_end(arguments);
    return memory_require(length < 0 ? NULL : text);
}

void *memory_grow(void *items, size_t count, size_t size)
{
    /* The capacity is the next power of two, and so need not be stored. */
    bool full = (count & (count - 1)) == 0;
    return memory_require(full ? reallocarray(items, count ? 2 * count : 1, size) : items);
}

void names_add(struct names *names, const char *name)
{
    array_append(names->items, names->count, memory_copy_text(name));
}

void names_clear(struct names *names)
{
    for (size_t i = 0; i < names->count; i++)
        free(names->items[i]);
    free(names->items);
    *names = (struct names){0};
}

void numbers_add(struct numbers *numbers, uint32_t number)
{
    array_append(numbers->items, numbers->count, number);
}

static int compare_numbers(const void *left, const void *right)
{
    return COMPARE(*(const uint32_t *)left, *(const uint32_t *)right);
}

void numbers_sort(struct numbers *numbers)
{
    if (numbers->count)
        qsort(numbers->items, numbers->count, sizeof(uint32_t), compare_numbers);
}

bool numbers_sorted_contain(const uint32_t *items, size_t count, uint32_t number)
{
    return count && bsearch(&number, items, count, sizeof number, compare_numbers);
}

void numbers_clear(struct numbers *numbers)
{
    free(numbers->items);
    *numbers = (struct numbers){0};
}
