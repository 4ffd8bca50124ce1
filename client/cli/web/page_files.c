#include "client/cli/web/page_files.h"

#include <stdio.h>
#include <string.h>

#include "common/scope.h"

#define PLACEHOLDER "@TOKEN@"

static const unsigned char html[] = {
#include "client/cli/web/html.inc"
};
static const unsigned char style[] = {
#include "client/cli/web/style.inc"
};
static const unsigned char script[] = {
#include "client/cli/web/script.inc"
};

const struct page_file *page_files_find(const char *path)
{
    static const struct page_file files[] = {
        {"/", "text/html; charset=utf-8", html},
        {"/page.css", "text/css; charset=utf-8", style},
        {"/page.js", "text/javascript; charset=utf-8", script},
    };
    for (size_t i = 0; i < COUNT_OF(files); i++)
        if (strcmp(path, files[i].path) == 0)
            return &files[i];
    return NULL;
}

char *page_files_fill_in(const struct page_file *file, const char *token)
{
    char *text = NULL;
    size_t size = 0;
    FILE *out = open_memstream(&text, &size);
    if (!out)
        return NULL;
    const char *rest = (const char *)file->text;
    for (const char *found; (found = strstr(rest, PLACEHOLDER)); rest = found + strlen(PLACEHOLDER))
        fprintf(out, "%.*s%s", (int)(found - rest), rest, token);
    fputs(rest, out);
    if (fclose(out) == 0)
        return text;
    free(text);
    return NULL;
}
