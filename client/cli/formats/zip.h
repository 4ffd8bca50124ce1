/* The directory of a zip archive, which torch.save() and Keras write last. */
#pragma once

#include <jansson.h>

#include "client/cli/formats/input.h"

bool zip_has_magic(const struct input *input);
/* A new object with each member's offset and size, by name, in order. NULL if the archive has no
 * end. */
json_t *zip_list(const struct input *input);
/* As input_load(), for a member that is not compressed. */
void *zip_load(const struct input *input, const json_t *member, uint64_t *size);
