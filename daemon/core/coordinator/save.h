/* From the ranks' offers to one commit. */
#pragma once

#include "daemon/core/coordinator/attempt.h"

void saves_offer(struct core *core, struct attempt *attempt, uint64_t sender,
                 const Pb__Offer *offer);
void saves_vote(struct core *core, struct attempt *attempt, uint64_t sender, const Pb__Vote *vote);
void saves_advance(struct core *core, struct attempt *attempt);
void saves_tick(struct core *core, struct attempt *attempt);

/* Fails the saves that still lack a rank, and that the attempt's standing now refuses. */
void saves_fail_refused(struct core *core, struct attempt *attempt);
/* Only while none is being recorded. */
void saves_fail_all(struct core *core, struct attempt *attempt, const struct error *error);
void saves_forget_failures(struct attempt *attempt);
