/* The elements of an XML reply, in the order in which they end. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

struct xml {
    struct xml_element {
        char *name, *text;
        unsigned depth; /* 0 for the root */
    } * elements;
    size_t count;
};

/* Returns false if it is not a whole document. Clear it in any case. */
bool xml_parse(struct xml *xml, const char *text, size_t size);
void xml_clear(struct xml *xml);
/* The text of the first element of that name, or NULL. */
const char *xml_find(const struct xml *xml, const char *name);
bool xml_root_is(const struct xml *xml, const char *name);
