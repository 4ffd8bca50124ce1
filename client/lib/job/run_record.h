/*
 * What this process remembers of each job from one join to the next: how many stages it has
 * finished, and whether its exit ends the run. Safe from any thread, and in a forked child.
 */
#pragma once

#include "client/lib/base/api.h"
#include "client/lib/base/wire.h"
#include "common/error.h"

struct run_record;

struct stage {
    uint32_t number;
    epochd_position last_end; /* where the one before it finished */
};

/*
 * Finds or makes the record of the join's rank, and fills in what the join says of the program.
 * Records are never freed.
 */
struct run_record *run_record_open(pb_Join *join, const char *address, epochd_position *last_end,
                                   struct error *error);
/* The stage that is next, or under way. With a launch of 0, no exit ends the run. */
void run_record_update(struct run_record *record, struct stage stage, uint32_t world_size,
                       uint64_t finished_launch);

/* With a status of 0, tells the daemons of each rank that has finished. Blocks; exit() calls it. */
void run_record_report_exit(int status);

/* These move the chief's record out of this process, and into it. */
bool run_record_detach(const char *name, const char *address, epochd_run_state *state,
                       struct error *error);
bool run_record_attach(const char *name, const char *address, const epochd_run_state *state,
                       struct error *error);
