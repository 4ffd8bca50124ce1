/* Copies a checkpoint to the archive, and checks and repairs it there. */
#pragma once

#include "daemon/base/memory.h"
#include "daemon/core/state/state.h"
#include "daemon/model/layout.h"
#include "daemon/model/message.h"
#include "daemon/model/task.h"

/* Whether each part has a holder that is up and has the archive. */
bool archive_copy_is_possible(struct core *core, const Pb__CommitRecord *commit);
/* Has the holders upload those parts, each a share. `done` may be called at once. */
void archive_copy_upload(struct core *core, const struct job *job, const Pb__CommitRecord *commit,
                         const struct numbers *parts, completion *done, void *owner);

/*
 * Reads all its parts there. Damaged ones are uploaded again, or if no node holds them the
 * checkpoint is recorded as damaged. The error is Lost in either case. `kind` is
 * TASK_ARCHIVE_VERIFY or TASK_ARCHIVE_SCRUB, and `progressed` may be NULL.
 */
void archive_copy_check(struct core *core, const struct job *job, const Pb__CommitRecord *commit,
                        enum task_kind kind, bool *progressed, completion *done, void *owner);
