/* What a worker or a reader does with a checkpoint that it has been given. */
#pragma once

#include "daemon/core/replica/lease.h"
#include "daemon/core/state/state.h"
#include "daemon/core/worker/session.h"
#include "daemon/model/message.h"

/* Completes the reply, and sends it. `lease` is NULL if there is nothing to give. */
void checkpoint_give(struct core *core, struct session *session, struct lease *lease,
                     Pb__Restored *restored);

/* Requests. */
void checkpoint_open_shard(struct core *core, struct session *session);
void checkpoint_open_resident(struct core *core, struct session *session);
void checkpoint_release(struct core *core, struct session *session);
