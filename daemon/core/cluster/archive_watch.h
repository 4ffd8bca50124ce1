/* Whether this node can reach the catalog's archive, and how a catalog comes to have one. */
#pragma once

#include "daemon/core/state.h"

/* The caller frees it. */
struct archive_watch *archive_watch_new(void);
void archive_watch_tick(struct core *core);
/* Is told of every task that ends, since a failure may be the first sign of an outage. */
void archive_watch_note(struct core *core, const struct task *task);
/* Forgets what it has seen: the catalog is another, or a rebuild has changed the archive's owner.
 */
void archive_watch_reset(struct core *core);
/*
 * Only with a roster that is up to date. Returns the next swap to make, or NULL. An empty directory
 * becomes the catalog's first archive only with `may_begin`.
 */
struct query *archive_watch_advance(struct core *core, bool may_begin);

/* Returns false until it has looked since then, or for a short while if that hangs. */
bool archive_watch_refresh(struct core *core, int64_t since_ms);

/* Fails during an outage, with Mismatch if what this node has is another catalog's archive. */
bool archive_watch_check(const struct core *core, struct error *error);
/* Whether this node was last seen to have the catalog's archive. */
bool archive_watch_is_ready(const struct core *core);
/* Counts the times that it has become ready. */
uint64_t archive_watch_recoveries(const struct core *core);
/* Whether what this node has belongs to another catalog. */
bool archive_watch_is_foreign(const struct core *core);
bool archive_watch_is_volatile(const struct core *core);

/* For a task that is to use the archive. */
struct archive_id archive_watch_id(const struct core *core);
/* Fails unless `found` is the recorded archive, or could be: it says why. */
bool archive_watch_check_found(const struct core *core, struct archive_id found,
                               struct error *error);
/* The error for an empty directory where there should be an archive. */
bool archive_watch_fail_empty(const struct core *core, struct error *error);
