/* What this node's ranks have handed over for one save, from then until the save is settled. */
#pragma once

#include "daemon/core/node/crew.h"
#include "daemon/core/node/deposit.h"

struct offer {
    struct session *session;
    uint64_t ticket;
    struct source main, shard;
    struct slot *slot;
    struct names discarded_files;
};

/* Takes over what `offer` owns, and fills in its session and ticket. */
void batch_add(struct core *core, struct session *session, const Pb__SaveKey *key,
               const struct offer *offer);
void batch_write(struct core *core, struct crew *crew, const Pb__Write *write);
void batch_settle(struct core *core, struct crew *crew, const Pb__Settle *settle);
/* Fails the saves that the coordinator can no longer settle. */
void batches_abandon(struct core *core, struct crew *crew, const struct error *why);

/* On this node, for all of a user's jobs. */
bool batches_are_in_flight(const struct core *core, uint32_t uid);
/* Of the directories that they have taken. */
uint64_t batches_taken_bytes(const struct core *core, uint32_t uid);

uint32_t batch_hash_file_name(const char *path);
