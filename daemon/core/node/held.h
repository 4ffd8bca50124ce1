/* What a worker or a reader does with a checkpoint that it has been given. */
#pragma once

#include "daemon/core/node/hold.h"

/* Completes the reply, and sends it. `hold` is NULL if there is nothing to give. */
void held_give(struct core *core, struct session *session, struct hold *hold,
               Pb__Restored *restored);

/* Requests. */
void held_open_shard(struct core *core, struct session *session);
void held_release(struct core *core, struct session *session);
