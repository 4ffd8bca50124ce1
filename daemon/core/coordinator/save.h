/* From the ranks' offers to one commit. */
#pragma once

#include "daemon/core/coordinator/attempt.h"

void saves_offer(struct core *core, struct attempt *attempt, uint64_t sender,
                 const Pb__Offer *offer);
void saves_vote(struct core *core, struct attempt *attempt, uint64_t sender, const Pb__Vote *vote);
void saves_advance(struct core *core, struct attempt *attempt);
void saves_tick(struct core *core, struct attempt *attempt);
/* Those that have offered the oldest save that lacks a rank, or NULL. */
const struct roll *saves_find_wait(const struct attempt *attempt);

/* Fails the saves that still lack a rank, and that the attempt's standing now refuses. */
void saves_fail_refused(struct core *core, struct attempt *attempt);
/* Fails those that the member has an offer in, and that need more than it can now do. */
void saves_fail_of_member(struct core *core, struct attempt *attempt, size_t member,
                          const struct error *error);
/* A rank is back, and will make no save with a lower number. */
void saves_skip_to(struct core *core, struct attempt *attempt, uint32_t rank, uint64_t number);
/* Only while none is being recorded. */
void saves_fail_all(struct core *core, struct attempt *attempt, const struct error *error);
void saves_forget_failures(struct attempt *attempt);
