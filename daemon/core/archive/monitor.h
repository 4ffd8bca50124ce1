/* Whether this node can reach the catalog's archive, and how a catalog comes to have one. */
#pragma once

#include "common/error.h"
#include "daemon/core/archive/lease_tracker.h"
#include "daemon/core/state/state.h"
#include "daemon/model/archive_owner.h"
#include "daemon/model/query.h"
#include "daemon/model/task.h"

/* The caller frees it. */
struct archive_monitor *archive_monitor_new(void);
void archive_monitor_tick(struct core *core);
/* Is told of every task that ends, since a failure may be the first sign of an outage. */
void archive_monitor_note(struct core *core, const struct task *task);
/* Forgets what it has seen: the catalog is another, or a rebuild has changed the archive's owner.
 */
void archive_monitor_reset(struct core *core);
/*
 * Only with a membership that is up to date. Returns the next swap to make, or NULL. An empty
 * directory becomes the catalog's first archive only with `may_begin`.
 */
struct query *archive_monitor_advance(struct core *core, bool may_begin);

/* After a start: whether it has an answer, or has waited for one for long enough. */
bool archive_monitor_is_settled(const struct core *core);
/* For a stop: gives up this node's lease, and probes no more. Call it until it returns true. */
bool archive_monitor_release(struct core *core);

/* Returns false until it has looked since then, or for a short while if that hangs. */
bool archive_monitor_refresh(struct core *core, int64_t since_ms);

/* Fails during an outage, with Mismatch if what this node has is another catalog's archive. */
bool archive_check(const struct core *core, struct error *error);
/* Whether what the last probe has found still counts. */
bool archive_has_probed(const struct core *core);
/* Whether this node was last seen to have the catalog's archive. */
bool archive_is_ready(const struct core *core);
/* Counts the times that it has become ready. */
uint64_t archive_recoveries(const struct core *core);
/* Whether what this node has belongs to another catalog. */
bool archive_is_foreign(const struct core *core);
/* Whether this node should take it over, or read it after a takeover, before any job starts. */
bool archive_needs_takeover(const struct core *core);
/* Of a foreign archive. Unless the owner is gone, it sets the error. */
enum owner_state archive_check_owner(const struct core *core, struct error *error);
/* Whether this node has something else in its place, or nothing, and not just a failure. */
bool archive_is_missing(const struct core *core);
bool archive_is_in_memory(const struct core *core);

/* For a task that is to use the archive. */
struct archive_id archive_recorded_id(const struct core *core);
/* Fails unless `found` is the recorded archive, or could be: it says why. */
bool archive_check_found(const struct core *core, struct archive_id found, struct error *error);
/* The error for an empty directory where there should be an archive. */
bool archive_fail_empty(const struct core *core, struct error *error);
