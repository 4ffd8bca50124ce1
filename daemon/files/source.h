/* Where a copy of a part comes from: a disk, a snapshot, another node or the archive. */
#pragma once

#include "common/error.h"
#include "daemon/base/memory.h"
#include "daemon/files/blocks.h"
#include "daemon/model/message.h"
#include "daemon/model/task.h"

struct part_source {
    struct blob sealed_manifest;
    Pb__Manifest *manifest;
    /* Is called for each chunk of each file, in the manifest's order. */
    bool (*read)(struct part_source *source, const Pb__Entry *entry, uint64_t offset, void *buffer,
                 size_t size, struct error *error);
    /*
     * In place of `read`, for a source that is faster with many reads at once. It writes all files
     * below `top`, which exist, and checks their checksums. It may write past their ends.
     */
    bool (*fill)(struct part_source *source, int top, struct error *error);
};

/* Sets source->manifest, if the sealed one is intact and is that of the task's part. */
bool part_source_unseal(struct part_source *source, const struct task *task, struct error *error);
void part_source_clear(struct part_source *source);

static inline size_t part_chunk_at(const Pb__Entry *entry, uint64_t offset)
{
    return entry->bytes - offset < PART_CHUNK_BYTES ? entry->bytes - offset : PART_CHUNK_BYTES;
}
