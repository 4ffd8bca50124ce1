/* One catalog for all nodes, reached over a network that may fail. See daemon/model/query.h. */
#pragma once

#include "tests/sim/host.h"

void catalog_submit(struct daemon *daemon, struct query *query);
/* Ends that daemon's watches. */
void catalog_interrupt(const struct daemon *daemon);
/* Answers a query of the simulation's own, at once and without fail. */
void catalog_execute(struct query *query);

/* Of all rows that have been sent to the nodes. */
uint64_t catalog_bytes_read(void);
uint64_t catalog_job_rows_read(void);

/* An empty one takes its place. */
void catalog_lose(void);
void catalog_cut_off(const struct host *host, int64_t until_ms);
