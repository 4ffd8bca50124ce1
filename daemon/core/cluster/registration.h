/* This node's place in the membership, and whether it can believe the catalog. */
#pragma once

#include "common/error.h"
#include "daemon/core/cluster/rpc.h"
#include "daemon/core/state/state.h"
#include "daemon/model/query.h"

enum trust {
    TRUST_GIVEN,
    TRUST_PENDING,
    TRUST_REFUSED, /* until an operator acts */
};

/* The caller frees it. */
struct registration *registration_new(void);
/* Only with a membership that is up to date. Returns the next swap to make, or NULL. */
struct query *registration_advance(struct core *core);
/* Emits ACTION_READY, once. */
void registration_announce_ready(struct core *core);

/* Whether this node is in the membership, so that the membership means something. */
enum trust registration_check(const struct core *core, struct error *error);
/* Whether jobs may be started, listed and pruned. */
enum trust registration_trust(const struct core *core, struct error *error);

/* Until the store knows of a job, it follows any catalog. */
void registration_note_job(struct core *core);
/* The catalog has forgotten something that this node knows, and must wait for a rebuild. */
void registration_require_rebuild(struct core *core);
/* Serves the rpc with which a rebuild ends. */
void registration_adopt(struct core *core, struct rpc_caller caller, uint64_t catalog);
