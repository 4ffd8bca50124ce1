/* This node's record in the membership: entering it, and saying there that a rebuild is needed. */
#pragma once

#include "common/error.h"
#include "daemon/core/cluster/rpc.h"
#include "daemon/core/state/state.h"
#include "daemon/model/message.h"
#include "daemon/model/query.h"
#include "daemon/model/settings.h"

#define REASON_OTHER_CATALOG "has jobs from another catalog"
#define REASON_FORGOTTEN "knows of changes that the catalog has forgotten"
/* Is followed by the archive's address. */
#define REASON_ARCHIVE "has to take over the archive "
/* As `awaited`, where it is not known which nodes the last catalog had. */
#define AWAITS_OPERATOR ""

/* The caller frees it. */
struct registration *registration_new(const struct core_settings *settings);
/* Only with a membership that is up to date. Returns the next swap to make, or NULL. */
struct query *registration_advance(struct core *core);
/* Emits ACTION_READY, once. */
void registration_announce_ready(struct core *core);

/* Whether this node is in the membership, so that the membership means something. */
bool registration_check(const struct core *core, struct error *error);
/* Why this node itself needs a rebuild, which its record may not say yet, or "". */
const char *registration_own_reason(const struct core *core);
/* Whether every live node has had the time to register in this catalog. */
bool registration_has_heard_all(const struct core *core);
/* Whether a rebuild has just ended, which its record does not show yet. */
bool registration_is_rebuilt(const struct core *core);
/* Whether the record keeps all nodes from starting jobs. */
bool registration_blocks_cluster(const Pb__NodeRecord *record);

/* Until the store knows of a job, it follows any catalog. */
void registration_note_job(struct core *core);
/* The catalog has forgotten something that this node knows, and must wait for a rebuild. */
void registration_require_rebuild(struct core *core);
/* Serves the rpc with which a rebuild ends. */
void registration_adopt(struct core *core, struct rpc_caller caller, uint64_t catalog);
