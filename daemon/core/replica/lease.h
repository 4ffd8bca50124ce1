/* A checkpoint that someone on this node is reading. Its files stay even if it is pruned. */
#pragma once

#include "daemon/base/bitset.h"
#include "daemon/base/list.h"
#include "daemon/base/nodes.h"
#include "daemon/core/state/state.h"
#include "daemon/core/worker/session.h"
#include "daemon/model/layout.h"
#include "daemon/model/message.h"

struct lease {
    struct list in_core, in_job;
    unsigned refs;
    struct job job;
    Pb__CommitRecord *commit;
    struct bitset verified; /* parts */
    uint64_t chief_source;  /* the node to ask first for the chief's part, or 0 */
    char *mended;           /* tells of a damaged copy that was passed over */
    bool bounded;           /* what is fetched for it must fit the quota and the reserve */
    bool remove_on_release; /* remove its files once it is let go */
    bool is_on_trial; /* its next check is a restore's, whose coordinator records the verdict */
    uint64_t loan;
    struct nodes lenders; /* other nodes, which hold it for as long */
};

struct lease *lease_new(struct core *core, const struct job *job, const Pb__CommitRecord *commit);
void lease_unref(struct core *core, struct lease *lease);

/* Whether nobody else on this node holds that checkpoint. */
bool lease_is_alone(const struct core *core, const struct lease *lease);

/* Returns true if the checkpoint is held. It is then removed later, and the caller must not. */
bool lease_defers_removal(struct core *core, const struct job *job, struct checkpoint_ref ref);

/* Now, or once it is let go. */
void remove_unless_leased(struct core *core, const struct job *job, struct checkpoint_ref ref);

/* Takes that back, for a checkpoint that this node is to hold after all. */
void lease_cancel_removal(struct core *core, const struct lease *of_checkpoint);

/* The directory of a part. The caller frees it. */
char *lease_part_path(const struct core *core, const struct lease *lease, uint32_t part);

typedef void lease_verified(struct core *core, void *owner, struct lease *lease,
                            const struct error *error);
/*
 * Checks parts against their manifests, each at most once for a hold, and fetches those that fail.
 * The error is Lost if any has no sound copy left, and the checkpoint is then recorded as damaged.
 * `done` may be called before this returns.
 */
void lease_verify(struct core *core, struct lease *lease, const uint32_t *parts, size_t count,
                  bool *progressed, lease_verified *done, void *owner);

/* The same in the background. */
void lease_repair(struct core *core, const struct job *job, const Pb__CommitRecord *commit,
                  const uint32_t *parts, size_t count);

/* The holds of a worker or a reader. */
void session_leases_add(struct core *core, struct session *session, struct lease *lease);
struct lease *session_leases_find(const struct session *session, uint64_t id);
void session_leases_release(struct core *core, struct session *session, uint64_t id);
/* NULL stands for all series. */
void session_leases_release_all(struct core *core, struct session *session, const char *series);
