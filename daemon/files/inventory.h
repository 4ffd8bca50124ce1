/* Puts together what a store or an archive has of its jobs, from their indexes and manifests. */
#pragma once

#include "common/error.h"
#include "daemon/base/memory.h"
#include "daemon/model/layout.h"
#include "daemon/model/message.h"
#include "daemon/model/task.h"

/* Appends the jobs that have these keys, and skips other names. */
void inventory_add_jobs(uint32_t uid, const struct names *keys, struct job **jobs, size_t *count);
/* Drops duplicates, and returns how many are left. */
size_t inventory_sort_jobs(struct job *jobs, size_t count);

/* Takes over the index, which may be NULL. */
Pb__Inventory *inventory_begin(const struct job *job, Pb__JobIndex *index);
/* `*stored` starts as NULL for each checkpoint. A damaged manifest is skipped, but not a newer one.
 */
bool inventory_add_part(Pb__Inventory *inventory, Pb__StoredCheckpoint **stored,
                        const struct job *job, struct checkpoint_ref ref, uint32_t part,
                        struct blob sealed_manifest, struct error *error);
/* Gives it to the task, unless nothing has told the job's name. */
void inventory_finish(Pb__Inventory *inventory, struct task *task);
