#include "daemon/net/transfer.h"

#include <inttypes.h>
#include <stdlib.h>
#include <syslog.h>

#include "common/error.h"
#include "common/key.h"
#include "daemon/base/memory.h"
#include "daemon/io/log.h"
#include "daemon/model/layout.h"
#include "daemon/model/task.h"
#include "daemon/net/download.h"
#include "daemon/net/holder.h"
#include "daemon/net/kept_streams.h"
#include "daemon/net/sender.h"
#include "daemon/net/transfer_frames.h"
#include "daemon/store/store.h"

struct transfers {
    const struct store *store;
    const struct key *key;
    int64_t timeout_ms;
    struct sender *sender;
    struct kept_streams *streams;
    atomic_uint downloads;
};

struct transfers *transfers_new(uv_loop_t *loop, const struct store *store, const struct key *key,
                                int64_t timeout_ms)
{
    int64_t wait_ms = TIMEOUTS_PER_WAIT * timeout_ms;
    struct transfers *transfers = memory_new(struct transfers);
    *transfers = (struct transfers){.store = store,
                                    .key = key,
                                    .timeout_ms = timeout_ms,
                                    .sender = sender_new(loop, store, wait_ms),
                                    .streams = kept_streams_new(loop, wait_ms)};
    return transfers;
}

void transfers_set_bandwidth(struct transfers *transfers, uint64_t bandwidth)
{
    sender_set_bandwidth(transfers->sender, bandwidth);
}

void transfers_free(struct transfers *transfers)
{
    sender_free(transfers->sender);
    kept_streams_free(transfers->streams);
    free(transfers);
}

void transfers_serve(struct transfers *transfers, int fd, struct tls *tls)
{
    sender_add(transfers->sender, fd, tls);
}

void transfers_fetch(struct transfers *transfers, struct task *task)
{
    struct holder holder = {task, transfers->streams, transfers->key, transfers->timeout_ms};
    if (!download_part(transfers->store, &holder, &transfers->downloads, &task->error))
        return;
    task->error.code = ERROR_NONE;
    task->part.bytes = holder.received_bytes;
    log_write(
        LOG_DEBUG, "fetched %s of checkpoint %" PRIu64 ", for which %" PRIu64 " bytes were sent",
        layout_part(task->part.number).text, task->part.commit->checkpoint->id, task->part.bytes);
}
