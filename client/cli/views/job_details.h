/* All about one job, for `show`: its state, its troubled ranks, a checkpoint and its events. */
#pragma once

#include <jansson.h>

void job_details_print(const json_t *job);
