/* Asking the node that holds a part for some of it. These block, and threads may call them at once.
 */
#pragma once

#include <stdatomic.h>

#include "common/error.h"
#include "common/key.h"
#include "daemon/base/memory.h"
#include "daemon/files/range.h"
#include "daemon/model/message.h"
#include "daemon/model/task.h"
#include "daemon/net/kept_streams.h"

struct holder {
    struct task *task; /* a TASK_FETCH_PART, which names the node and the part */
    struct kept_streams *streams;
    const struct key *key;
    int64_t failure_timeout_ms;
    atomic_uint_fast64_t received_bytes; /* of files */
};

/* Unchecked. The caller frees it. */
Pb__PartHead *holder_get_head(struct holder *holder, struct error *error);
/* From 1 to RANGES_PER_BATCH of them, unchecked. Of a guess, only what seems wrong is replaced. */
bool holder_get_ranges(struct holder *holder, const Pb__Manifest *manifest,
                       const struct range *ranges, size_t count, struct error *error);
