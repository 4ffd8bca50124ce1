/* What this node's ranks have handed over for one save, from then until the save is settled. */
#pragma once

#include "common/error.h"
#include "daemon/base/memory.h"
#include "daemon/core/replica/persist.h"
#include "daemon/core/replica/slot.h"
#include "daemon/core/state/state.h"
#include "daemon/core/worker/local_group.h"
#include "daemon/core/worker/session.h"
#include "daemon/model/message.h"

struct offer {
    struct session *session;
    uint64_t ticket;
    Pb__Offer *message;
    struct source main, shard;
    struct slot *slot;
    bool is_staged; /* it counts in its session's staged_saves */
    bool may_stay_resident;
    struct names discarded_files;
};

/* Takes over what `offer` owns, and tells the group's coordinator. */
void local_save_add(struct core *core, struct local_group *group, struct offer *offer);
/* A worker has found a coordinator again: it gets the offers that the last one had not acted on. */
void local_saves_offer_again(struct core *core, struct session *session);
/* Has the worker's staged snapshots committed, up to that ticket. */
void local_saves_flush(struct core *core, struct session *session, uint64_t ticket);
/* Whether one of them will give up its slot as soon as the other ranks have caught up. */
bool local_saves_will_free_slot(const struct session *session);
void local_save_write(struct core *core, struct local_group *group, const Pb__Write *write);
void local_save_end(struct core *core, struct local_group *group, const Pb__SaveEnd *save_end);
/* Fails the saves that were to be written for a coordinator that is lost, or else all. */
void local_saves_abandon(struct core *core, struct local_group *group, const struct error *why,
                         bool all);

/* On this node, for all of a user's jobs. */
bool local_saves_are_in_flight(const struct core *core, uint32_t uid);
/* Of the directories that they have taken. */
uint64_t local_saves_taken_bytes(const struct core *core, uint32_t uid);

uint32_t local_save_hash_file_name(const char *path);
