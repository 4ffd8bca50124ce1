/* Each run has its own few kinds of fault, at its own rates: a mix of all would hide the subtle. */
#pragma once

#include "tests/sim/host.h"
#include "tests/sim/tally.h"

void faults_begin(int64_t until_ms);
/* When the last that has struck will be over. */
int64_t faults_over_ms(void);
/* Whether a disk, a network, the catalog or a daemon may have stood still since then. */
bool faults_have_stalled_since(int64_t since_ms);

/* Lets sudden faults strike when work is under way, which a blind choice of time seldom would. */
void faults_notice_activity(struct host *host);

/* Whether that fault befalls the message, task or query in hand. */
bool fault_befalls(enum occasion fault);
/* The same, as a delay that is mostly 0. */
int64_t fault_delay(enum occasion fault);
/* For a fault that begins now: brief, near the failure time-out, or well past it. */
int64_t fault_duration(void);
