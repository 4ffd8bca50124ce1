/*
 * A checkpoint with a part that has no intact copy left is recorded as damaged, whoever finds that
 * out. It then counts neither as safe nor towards what a policy keeps. A restore still tries it.
 */
#pragma once

#include "daemon/core/state/state.h"
#include "daemon/model/layout.h"
#include "daemon/model/ledger.h"
#include "daemon/model/message.h"

typedef void damage_done(struct core *core, void *owner);

/* `found` is the record by which the part was looked for. `done` is never called at once. */
void damage_record(struct core *core, const struct job *job, const Pb__CommitRecord *found,
                   const char *reason, damage_done *done, void *owner);

/* For the job's maintainer: records those with a part whose nodes were all replaced or forgotten.
 */
void damage_review(struct core *core, const struct job *job, const struct ledger *ledger);
