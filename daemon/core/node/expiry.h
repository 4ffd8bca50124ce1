/* Frees the disks of a job that was left unfinished, and has not run for `expire-after`. */
#pragma once

#include "daemon/core/node/shelf.h"

/* For the job's keeper. */
void expiry_review(struct core *core, const struct shelf *shelf, const struct ledger *ledger);
