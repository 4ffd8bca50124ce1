/* A rank's side of the polls by which all agree on a save. Most launches have none. */
#pragma once

#include "tests/sim/worker.h"

void voter_hear(struct worker *worker, const Pb__Reply *notice);
void voter_tend(struct worker *worker);
/* Call it again and again, until the turn may be taken. */
bool voter_must_wait(struct worker *worker);
/* Returns whether a poll has called for a save at this turn. */
bool voter_take_turn(struct worker *worker);
bool voter_has_stopped(const struct worker *worker);
