/* What the index of a TensorFlow checkpoint says: its position, and how long its data is. */
#pragma once

#include "client/cli/layouts/layout.h"

/* Sets the position from STEM.index, or else from the name, and checks the data files. */
void tensorflow_index_read(json_t *candidate, const char *directory, const char *stem);
/* Only checks them, for an index that lies within another checkpoint. */
layout_check tensorflow_index_check;
/* An index or a V1 file is cut short unless it ends as a table does. */
void tensorflow_index_check_table(json_t *candidate, const char *path);
