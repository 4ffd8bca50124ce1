/* The list of a part's files and their checksums, which lies beside it. */
#pragma once

#include <sys/stat.h>

#include "common/error.h"
#include "daemon/base/memory.h"
#include "daemon/model/layout.h"
#include "daemon/model/message.h"
#include "daemon/model/task.h"
#include "proto/limits.h"
#include "proto/protocol.h"

enum {
    SNAPSHOT_MODE = 0444,
    /* Besides its path an entry takes under 64 bytes, and each TiB has 4 MiB of checksums. */
    PART_MANIFEST_BYTES = LIMIT_PART_TEBIBYTES * 4 * 1024 * 1024 + LIMIT_PART_ALL_PATHS_BYTES +
                          64 * LIMIT_PART_ENTRIES + LIMIT_FRAME_BYTES,
};

static inline uint64_t blocks_count(uint64_t bytes)
{
    return bytes / BLOCK_BYTES + (bytes % BLOCK_BYTES != 0);
}

/* With no entries. Both borrow what they are given. `sums` is NULL for a directory. */
Pb__Manifest manifest_of(const struct task *task);
Pb__Entry manifest_entry_of(const char *path, mode_t mode, uint64_t bytes, const struct blob *sums);
/* From the top of the part. The caller frees it. */
char *manifest_entry_path(const Pb__Entry *entry);

/* From a checkpoint's directory, still sealed. As fs_read_file(). */
bool manifest_read(int directory, uint32_t part, struct blob *sealed);
/* As message_unseal(). Its sizes are within the limits of a part, and agree with its checksums. */
Pb__Manifest *manifest_unseal(struct blob sealed, struct error *error);
/* Of all its files. */
uint64_t manifest_bytes(const Pb__Manifest *manifest);
bool manifest_is_of(const Pb__Manifest *manifest, const struct job *job, struct checkpoint_ref ref,
                    uint32_t part);
