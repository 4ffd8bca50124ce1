/* File trees, by path and with the program's own rights. Those that can fail set errno. */
#pragma once

#include <dirent.h>
#include <limits.h>

#include "common/error.h"

/* Gives ENAMETOOLONG rather than another path. Either may be empty, and `path` may be the first. */
bool files_join(char path[PATH_MAX], const char *directory, const char *name);
/* What follows the last slash. */
const char *files_name(const char *path);
/* For scandir(): all but . and .. */
int files_is_entry(const struct dirent *entry);
/* The contents are followed by a NUL. The caller frees them. */
char *files_read(const char *path, size_t max_bytes, size_t *size, struct error *error);

/* A new, private directory under TMPDIR. */
bool files_make_scratch(char path[PATH_MAX]);
/* Like mkdir -p, and durable. */
bool files_make_path(const char *path);
bool files_sync(const char *path);
bool files_sync_tree(const char *path);
/* Like rm -rf, as far as it can. Follows no link, and does nothing for an empty path. */
void files_remove(const char *path);
