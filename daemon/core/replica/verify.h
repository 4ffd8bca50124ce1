/* Makes sure that this node has intact copies of some parts of a leased checkpoint. */
#pragma once

#include "common/error.h"
#include "daemon/core/replica/lease.h"
#include "daemon/core/state/state.h"
#include "daemon/model/layout.h"
#include "daemon/model/message.h"

typedef void lease_verified(struct core *core, void *owner, struct lease *lease,
                            const struct error *error);

/*
 * Checks parts against their manifests, each at most once for a lease, and fetches those that fail.
 * The error is Lost if any has no intact copy left, and the checkpoint is then recorded as damaged.
 * `done` may be called before this returns.
 */
void lease_verify(struct core *core, struct lease *lease, const uint32_t *parts, size_t count,
                  bool *progressed, lease_verified *done, void *owner);
/* The same for one part, where a copy in memory will not do. */
void lease_verify_file(struct core *core, struct lease *lease, uint32_t part, bool *progressed,
                       lease_verified *done, void *owner);
/* The same in the background. */
void lease_repair(struct core *core, const struct job *job, const Pb__CommitRecord *commit,
                  const uint32_t *parts, size_t count);
