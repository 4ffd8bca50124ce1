/* The table of jobs, and the columns that the dashboard shares with it. */
#pragma once

#include "client/cli/terminal/cell.h"

struct cell job_table_staged(const json_t *job);
void job_table_print(const json_t *jobs);

/* Those connected, of all: "3/4". */
struct cell job_table_ranks(const json_t *job);
/* Those on nodes that are up, of those wanted: "1/2+archive". */
struct cell job_table_copies(const json_t *job);
/* One that gives empty cells if all the jobs are the caller's. */
formatter *job_table_owner_formatter(const json_t *jobs);
