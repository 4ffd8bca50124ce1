/*
 * Who owns the archive, as daemon/archive/ownership.c has it, and a second cluster that wants it.
 */
#pragma once

#include "daemon/model/task.h"
#include "tests/sim/host.h"

/* What the host has at the archive's address. */
struct archive_id archive_find(const struct host *host);
/* Performs a probe, a claim or a renewal. */
void archive_own(const struct host *host, struct task *task);
/* The host is about to read or change the archive's checkpoints. */
void archive_see_use(const struct host *host);

/* Until then, it takes the archive if the leases allow that, and holds it. It changes no job. */
void archive_start_second_cluster(int64_t until_ms);
