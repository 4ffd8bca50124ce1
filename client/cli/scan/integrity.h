/* Whether the files of a checkpoint are complete, by their formats and by what refers to them. */
#pragma once

#include <jansson.h>

/* Sets the candidate's problem, if it finds one. */
void integrity_check(json_t *candidate);
