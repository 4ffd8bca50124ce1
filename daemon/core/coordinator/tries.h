/* Counting the launches that restore one checkpoint and get no further. */
#pragma once

#include "daemon/core/change.h"

/* The launch is the one that the record names. With `allowed` at 0 there is no limit. */
bool tries_remain(const Pb__JobRecord *record, const Pb__CommitRecord *commit, uint32_t allowed,
                  struct error *error);
bool tries_include_launch(const Pb__JobRecord *record, const Pb__CommitRecord *commit);
void tries_add_launch(struct change *change, const Pb__CommitRecord *commit);
