/* Readers and operators. Each connects, makes its request and goes. */
#pragma once

#include "tests/sim/history.h"

/* Picks the kinds that this run has, and sends them until that time. */
void visitors_begin(int64_t until_ms);
/* Has every copy read, and so repaired if it is damaged. */
void visitor_verify(struct job_model *job_model);
/* Sets `*succeeded` once it has. */
void visitor_rebuild(bool *succeeded);
