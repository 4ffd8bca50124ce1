#include "daemon/archive/s3/xml.h"

#include <expat.h>
#include <stdlib.h>
#include <string.h>

#include "daemon/base/memory.h"

struct parsing {
    struct xml *xml;
    unsigned depth;
    char *text; /* since the last tag */
    size_t length;
};

static void on_start(void *context, const char *name, const char **attributes)
{
    (void)name;
    (void)attributes;
    struct parsing *parsing = context;
    parsing->depth++;
    parsing->length = 0;
}

static void on_text(void *context, const char *text, int size)
{
    struct parsing *parsing = context;
    parsing->text = memory_require(realloc(parsing->text, parsing->length + (size_t)size + 1));
    memcpy(parsing->text + parsing->length, text, (size_t)size);
    parsing->length += (size_t)size;
}

static void on_end(void *context, const char *name)
{
    struct parsing *parsing = context;
    struct xml_element element = {
        memory_copy_text(name),
        memory_format("%.*s", (int)parsing->length, parsing->length ? parsing->text : ""),
        --parsing->depth};
    array_append(parsing->xml->elements, parsing->xml->count, element);
    parsing->length = 0;
}

bool xml_parse(struct xml *xml, const char *text, size_t size)
{
    /* S3 sends spaces to keep a slow request alive, and they may come before the declaration. */
    size_t spaces = strspn(text, " \t\r\n");
    struct parsing parsing = {.xml = xml};
    XML_Parser parser = memory_require(XML_ParserCreate(NULL));
    XML_SetUserData(parser, &parsing);
    XML_SetElementHandler(parser, on_start, on_end);
    XML_SetCharacterDataHandler(parser, on_text);
    bool whole = XML_Parse(parser, text + spaces, (int)(size - spaces), true) == XML_STATUS_OK;
    XML_ParserFree(parser);
    free(parsing.text);
    return whole;
}

void xml_clear(struct xml *xml)
{
    for (size_t i = 0; i < xml->count; i++) {
        free(xml->elements[i].name);
        free(xml->elements[i].text);
    }
    free(xml->elements);
    *xml = (struct xml){0};
}

const char *xml_find(const struct xml *xml, const char *name)
{
    for (size_t i = 0; i < xml->count; i++)
        if (strcmp(xml->elements[i].name, name) == 0)
            return xml->elements[i].text;
    return NULL;
}

bool xml_root_is(const struct xml *xml, const char *name)
{
    const struct xml_element *last = xml->count ? &xml->elements[xml->count - 1] : NULL;
    return last && last->depth == 0 && strcmp(last->name, name) == 0;
}
