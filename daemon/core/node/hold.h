/* A checkpoint that someone on this node is reading. Its files stay even if it is pruned. */
#pragma once

#include "daemon/core/bitset.h"
#include "daemon/core/node/session.h"

struct hold {
    struct list in_core, in_job;
    unsigned refs;
    struct job job;
    Pb__CommitRecord *commit;
    struct bitset verified; /* parts */
    uint64_t chief_source;  /* the node to ask first for the chief's part, or 0 */
    char *mended;           /* tells of a damaged copy that was passed over */
    bool bounded;           /* what is fetched for it must fit the quota and the reserve */
    bool doomed;            /* remove its files once it is let go */
    bool is_on_trial; /* its next check is a restore's, whose coordinator records the verdict */
    uint64_t loan;
    struct nodes lenders; /* other nodes, which hold it for as long */
};

struct hold *hold_new(struct core *core, const struct job *job, const Pb__CommitRecord *commit);
void hold_unref(struct core *core, struct hold *hold);

/* Whether nobody else on this node holds that checkpoint. */
bool hold_is_alone(const struct core *core, const struct hold *hold);

/* Returns true if the checkpoint is held. It is then removed later, and the caller must not. */
bool hold_defers_removal(struct core *core, const struct job *job, struct checkpoint_ref ref);

/* Now, or once it is let go. */
void hold_remove(struct core *core, const struct job *job, struct checkpoint_ref ref);

/* Takes that back, for a checkpoint that this node is to hold after all. */
void hold_reprieve(struct core *core, const struct hold *of_checkpoint);

/* The directory of a part. The caller frees it. */
char *hold_part_path(const struct core *core, const struct hold *hold, uint32_t part);

typedef void hold_verified(struct core *core, void *owner, struct hold *hold,
                           const struct error *error);
/*
 * Checks parts against their manifests, each at most once for a hold, and fetches those that fail.
 * The error is Lost if any has no sound copy left, and the checkpoint is then recorded as damaged.
 * `done` may be called before this returns.
 */
void hold_verify(struct core *core, struct hold *hold, const uint32_t *parts, size_t count,
                 bool *moved, hold_verified *done, void *owner);

/* The same in the background. */
void hold_mend(struct core *core, const struct job *job, const Pb__CommitRecord *commit,
               const uint32_t *parts, size_t count);

/* The holds of a worker or a reader. */
void holds_add(struct core *core, struct session *session, struct hold *hold);
struct hold *holds_find(const struct session *session, uint64_t id);
void holds_release(struct core *core, struct session *session, uint64_t id);
/* NULL stands for all series. */
void holds_release_all(struct core *core, struct session *session, const char *series);
