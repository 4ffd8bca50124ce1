/* Parts of checkpoints that stay in their slots after a crash, so that a restore reads no disk. */
#pragma once

#include "daemon/core/replica/account.h"
#include "daemon/core/replica/lease.h"
#include "daemon/core/replica/slot.h"
#include "daemon/core/state/state.h"

/* As slot_unref(), but the parts of one that is for a restore stay, if this is its last user. */
void resident_unref_slot(struct core *core, struct slot *slot);
bool resident_exists(const struct core *core, const struct job *job, struct checkpoint_ref ref,
                     uint32_t part);

typedef void resident_done(struct core *core, void *owner, uint32_t part, bool is_intact);
/* Whether a restore may take that part from memory. `done` may be called before this returns. */
void resident_check(struct core *core, const struct lease *lease, uint32_t part,
                    resident_done *done, void *owner);
/* Says where a part is that has passed that check, unless it has gone since. Both are borrowed. */
bool resident_lend(struct core *core, const struct lease *lease, uint32_t part, Pb__Resident *found,
                   int *fd);

/* Starts a task that stores a part again from memory, or returns NULL if it is not there. */
struct task *resident_rewrite(struct core *core, const struct job *job,
                              const Pb__CommitRecord *commit, uint32_t part, task_done *done,
                              void *owner);

/* As slot_can_afford(), after dropping as many as stand in the way. */
bool residents_make_room(struct core *core, const struct account *account, uint64_t more_bytes);
/* For each task that has ended: it may have removed a checkpoint, or been a rewrite. */
void residents_note_task(struct core *core, const struct task *task);
void residents_drop_all(struct core *core);
void residents_tick(struct core *core);
uint64_t residents_bytes(const struct core *core);
