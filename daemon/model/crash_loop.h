/* Counting the launches that restore one checkpoint and get no further. */
#pragma once

#include "daemon/model/change.h"
#include "daemon/model/message.h"

/* The launch is the one that the record names. With `allowed` at 0 there is no limit. */
bool crash_loop_allows(const Pb__JobRecord *record, const Pb__CommitRecord *commit,
                       uint32_t allowed, struct error *error);
bool crash_loop_counts_launch(const Pb__JobRecord *record, const Pb__CommitRecord *commit);
void crash_loop_add_launch(struct change *change, const Pb__CommitRecord *commit);
