/* Reads this node's copies every `scrub-every`, so that damage is found while others are sound. */
#pragma once

#include "daemon/core/node/shelf.h"

/* During a patrol. Begins with those that are due, unless a scrub is under way. */
void scrub_review(struct core *core, const struct shelf *shelf, const struct ledger *ledger);
void scrub_tick(struct core *core);
