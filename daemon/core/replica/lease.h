/* A checkpoint that someone on this node is reading. Its files stay even if it is pruned. */
#pragma once

#include "daemon/base/bitset.h"
#include "daemon/base/list.h"
#include "daemon/base/nodes.h"
#include "daemon/core/state/state.h"
#include "daemon/model/layout.h"
#include "daemon/model/message.h"

struct lease {
    struct list in_core, in_job;
    unsigned refs;
    struct job job;
    Pb__CommitRecord *commit;
    struct bitset verified;    /* parts, on the disk */
    struct bitset resident;    /* and in memory */
    bool takes_resident;       /* its readers can do with that */
    uint64_t chief_source;     /* the node to ask first for the chief's part, or 0 */
    char *damage_note;         /* tells of a damaged copy that was skipped */
    bool bounded;              /* what is fetched for it must fit the quota and the reserve */
    bool remove_on_release;    /* remove its files once it is released */
    bool is_restore_candidate; /* its next check is a restore's, whose coordinator records the
                                  verdict */
    uint64_t remote_id;
    struct nodes remote_nodes; /* other nodes, which hold it for as long */
};

struct lease *lease_new(struct core *core, const struct job *job, const Pb__CommitRecord *commit);
struct lease *lease_ref(struct lease *lease);
void lease_unref(struct core *core, struct lease *lease);

/* On the disk or in memory. */
bool lease_has_verified(const struct lease *lease, uint32_t part);
bool lease_is_only_resident(const struct lease *lease, uint32_t part);
/* Whether anybody on this node holds that checkpoint. */
bool lease_exists(const struct core *core, const struct job *job, struct checkpoint_ref ref);
/* Whether nobody else on this node holds that checkpoint. */
bool lease_is_alone(const struct core *core, const struct lease *lease);

/* Returns true if the checkpoint is leased. It is then removed later, and the caller must not. */
bool lease_defers_removal(struct core *core, const struct job *job, struct checkpoint_ref ref);

/* Now, or once it is released. */
void remove_unless_leased(struct core *core, const struct job *job, struct checkpoint_ref ref);

/* Takes that back, for a checkpoint that this node is to hold after all. */
void lease_cancel_removal(struct core *core, const struct lease *of_checkpoint);

/* The directory of a part. The caller frees it. */
char *lease_part_path(const struct core *core, const struct lease *lease, uint32_t part);
