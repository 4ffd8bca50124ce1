/* For the targets that read other tools' directories. */
#pragma once

#include <jansson.h>

#include "tests/fuzz/fuzz.h"

/* A whole table of TensorFlow's, in a directory that is made if need be. Ignores a bad name. */
void directory_add_file(char *path);
/* As `epochctl ls --dir`, which must give a clear error or JSON. Returns the candidates, or NULL.
 */
json_t *directory_list(void);
