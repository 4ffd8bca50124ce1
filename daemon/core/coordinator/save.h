/* The saves of an attempt that are not yet settled, and the ranks' offers that make them up. */
#pragma once

#include "common/error.h"
#include "daemon/base/bitset.h"
#include "daemon/base/list.h"
#include "daemon/core/coordinator/attempt.h"
#include "daemon/core/state/state.h"
#include "daemon/model/copies.h"
#include "daemon/model/message.h"

enum save_state {
    SAVE_COLLECTING,
    SAVE_STAGED, /* whole, and kept in its slots until it is due or replaced */
    SAVE_QUEUED,
    SAVE_WRITING,
    SAVE_WRITTEN,
    SAVE_RECORDING,
};

struct save {
    struct list link;
    enum save_state state;
    uint64_t serial; /* among the saves that the attempt has begun */
    int64_t begun_ms, queued_ms;
    Pb__Offer *first, *chief;
    bool all_snapshots, all_staged;
    bool is_awaited; /* by a rank or a daemon, so it is not to stay staged */
    bool follows_crash;
    struct barrier ranks, voters;

    struct bitset parts;

    Pb__Checkpoint checkpoint; /* borrows from the chief's offer */
    Pb__CommitRecord commit;   /* owns only its holdings */
    struct copies copies;
    struct error shortfall;
};

void save_move(struct core *core, struct attempt *attempt, struct save *save,
               enum save_state state);
/* Fills in its checkpoint and its commit, with no id yet. It must have the chief's offer. */
void save_describe(const struct core *core, const struct attempt *attempt, struct save *save);
/* Both tell all members, and free the save. */
void save_conclude(struct core *core, struct attempt *attempt, struct save *save,
                   Pb__SaveEnd *message);
void save_fail(struct core *core, struct attempt *attempt, struct save *save,
               const struct error *cause, bool in_doubt);

void saves_offer(struct core *core, struct attempt *attempt, uint64_t sender,
                 const Pb__Offer *offer);
void saves_await(struct attempt *attempt, const Pb__SaveKey *key);
void saves_tick(struct core *core, struct attempt *attempt);
/* Those that have offered the oldest save that lacks a rank, or NULL. */
const struct barrier *saves_find_wait(const struct attempt *attempt);

/* Fails the saves that still lack a rank, and that the attempt now refuses. */
void saves_fail_refused(struct core *core, struct attempt *attempt);
/* Fails those that the member has an offer in, and that need more than it can now do. */
void saves_fail_of_member(struct core *core, struct attempt *attempt, size_t member,
                          const struct error *error);
/* A rank is back, and will make no save with a lower number. */
void saves_skip_to(struct core *core, struct attempt *attempt, uint32_t rank, uint64_t number);
/* Forgets those that still lack a rank. Their nodes offer them to the next coordinator. */
void saves_leave_to_successor(struct attempt *attempt);
/* Only while none is being recorded. */
void saves_fail_all(struct core *core, struct attempt *attempt, const struct error *error);
void saves_forget_failures(struct attempt *attempt);
