/* A Python pickle. All that it holds can be visited, and a whole one that is cut says so. */
#include <string.h>

#include "client/cli/formats/pickle.h"
#include "tests/fuzz/fuzz.h"

enum {
    MAX_VISITS = 1000 /* since a value may hold itself */
};

static struct pickle parse(const char *data, size_t size)
{
    void *copy = malloc(size + !size);
    expect(copy);
    return pickle_parse(memcpy(copy, data, size), size);
}

static void visit(const struct pickle_value *value, int *visits)
{
    char text[64];
    expect(value && value->number >= 0);
    if (pickle_copy_text(value, text, sizeof text))
        expect(strlen(text) <= (size_t)value->number);
    expect(pickle_count(value, "epoch") >= -1);
    for (const struct pickle_item *item = pickle_items(value); item && ++*visits < MAX_VISITS;
         item = item->next)
        visit(item->value, visits);
}

void fuzz_run(char *data, size_t size)
{
    scoped_pickle pickle = parse(data, size);
    expect(!pickle.root || !pickle.is_truncated);
    if (!pickle.root)
        return;
    int visits = 0;
    visit(pickle.root, &visits);
    /* Unless it ends in its first half. */
    scoped_pickle half = parse(data, (size + 1) / 2);
    expect(half.is_truncated || half.root);
}
