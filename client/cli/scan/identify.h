/* Which framework has written a checkpoint. */
#pragma once

#include <jansson.h>
#include <stdbool.h>

/* The layout that the names in a directory suggest, or NULL. It opens no file. */
const char *identify_guess_layout(const char *path, const json_t *names);
/* Gives the candidate its framework's layout, position and problem. False if it is of none. */
bool identify_layout(json_t *candidate);
