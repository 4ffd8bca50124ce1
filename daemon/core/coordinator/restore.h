/* Finds the checkpoint that all ranks restore. */
#pragma once

#include "common/error.h"
#include "daemon/core/coordinator/attempt.h"
#include "daemon/core/state/state.h"
#include "daemon/model/message.h"

/* One of these ends a restore, and frees it. */
struct restore_handler {
    void (*succeeded)(struct core *core, struct attempt *attempt, Pb__Outcome *outcome);
    void (*failed)(struct core *core, struct attempt *attempt, const struct error *error);
};

/* It borrows `ranks`, which are those that have made the call. */
struct restore *restore_new(const Pb__Choice *choice, const struct barrier *ranks,
                            const struct restore_handler *handler);
void restore_free(struct restore *restore);
const Pb__Choice *restore_choice(const struct restore *restore);
bool restore_is_collecting(const struct restore *restore);
/* Then it must not be freed. */
bool restore_is_recording(const struct restore *restore);

/* The rest acts on attempt->restore. */
void restore_add_rank(struct attempt *attempt, uint32_t rank, const Pb__Restore *request);
/* Checks under way start over once those ranks are back. */
void restore_lose_ranks(struct core *core, struct attempt *attempt);
/* Only with no save and no change in flight. */
void restore_advance(struct core *core, struct attempt *attempt);
void restore_checked(struct core *core, struct attempt *attempt, uint64_t sender,
                     const Pb__RestoreCheckResult *checked);
bool restore_is_on_time(const struct core *core, const struct attempt *attempt,
                        struct error *error);
