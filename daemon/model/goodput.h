/* Where the time of a job's launches went, and how the oldest are added up in bounded space. */
#pragma once

#include "daemon/model/message.h"
#include "proto/limits.h"

/* What only the coordinator knows of a launch that is running. */
struct running_launch {
    const Pb__Work *work; /* or NULL */
    int64_t now_ms;
};

/* Those of 0.1.0 have no figures. */
static inline bool goodput_is_known(const Pb__PastLaunch *launch)
{
    return launch->has_coordinator;
}

/* The last Unix time at which it is known to have trained. */
int64_t goodput_last_active_ms(const Pb__PastLaunch *launch);
/* Of record->launches[index]. It borrows the record's texts. `running` may be NULL. */
Pb__LaunchCost goodput_of_launch(const Pb__JobRecord *record, size_t index,
                                 const struct running_launch *running);
/* How many launches in a row, up to the last, have failed with no commit in between. */
uint32_t goodput_failures_in_a_row(const Pb__JobRecord *record);

/* What a record's `costs` may come to point to. */
struct cost_room {
    Pb__LaunchCost added, sum, *all[LIMIT_LAUNCH_COSTS + 1];
    char cause[LIMIT_SHORT_CAUSE_BYTES + 1];
};

/* Before the oldest launch leaves the record. */
void goodput_keep_oldest(Pb__JobRecord *record, struct cost_room *room, int64_t now_ms);

struct goodput_totals {
    uint64_t failures, run_ms, lost_ms, down_ms, restore_ms, stall_ms;
};

/* The figures of a record's launches, to see what a change adds to them. */
struct goodput_baseline {
    Pb__LaunchCost launches[LIMIT_PAST_LAUNCHES];
    size_t count;
};

/* Accepts NULL. It outlives the record. */
struct goodput_baseline goodput_baseline_of(const Pb__JobRecord *record);
void goodput_add_growth(struct goodput_totals *totals, const struct goodput_baseline *before,
                        const Pb__JobRecord *record);
