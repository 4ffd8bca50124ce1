/* Routes each request of a client to its handler, once it has been checked and may be served. */
#pragma once

#include "daemon/core/state/state.h"

void request_read_frame(struct core *core, uint32_t connection, const uint8_t *data, size_t size);
void request_refuse_frame(struct core *core, uint32_t connection, size_t size);
/* Serves those that were waiting for the catalog or a coordinator, if they now can be. */
void requests_retry(struct core *core);
