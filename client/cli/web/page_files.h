/* The files of web/page, which the build puts into the program. */
#pragma once

struct page_file {
    const char *path, *type;
    const unsigned char *text;
};

/* NULL if there is none at that path. */
const struct page_file *page_files_find(const char *path);
/* Its text, with the token in its links. The caller frees it. NULL without memory. */
char *page_files_fill_in(const struct page_file *file, const char *token);
