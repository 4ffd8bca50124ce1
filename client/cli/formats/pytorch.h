/* A file of torch.save(): a zip archive of one pickle, and then a member for each storage. */
#pragma once

#include <jansson.h>

#include "client/cli/formats/input.h"
#include "client/cli/formats/pickle.h"

/* It has no root if the file is missing, or is anything else. */
struct pickle pytorch_read(const char *directory, const char *name);
/* A save that an exception interrupts still closes its archive. `members` are from zip_list(). */
bool pytorch_lacks_storages(const struct input *input, json_t *members);
