/* Reading a stored part, and storing a copy of one. The task names the part. */
#pragma once

#include "daemon/io/fs.h"
#include "daemon/files/manifest.h"
#include "daemon/store/store.h"

enum {
    SNAPSHOT_MODE = 0444,
    /* Small enough to be hashed from the cache that it was read into. */
    PART_CHUNK_BYTES = 256 * 1024,
};

struct part_source {
    struct blob sealed_manifest;
    Pb__Manifest *manifest;
    /* Is called for each chunk of each file, in the manifest's order. */
    bool (*read)(struct part_source *source, const Pb__Entry *entry, uint64_t offset, void *buffer,
                 size_t size, struct error *error);
};

/* Sets source->manifest, if the sealed one is sound and is that of the task's part. */
bool part_source_unseal(struct part_source *source, const struct task *task, struct error *error);
void part_source_clear(struct part_source *source);

static inline size_t part_chunk_at(const Pb__Entry *entry, uint64_t offset)
{
    return entry->bytes - offset < PART_CHUNK_BYTES ? entry->bytes - offset : PART_CHUNK_BYTES;
}

/* A part in a store, as a source. It does not check the checksums. */
struct part_reader {
    struct part_source source;
    const struct store *store;
    uint32_t part;
    bool is_known_damaged;
    int directory, fd;
};

#define scoped_reader SCOPED(part_reader_close) struct part_reader

/* Close it even on failure. */
bool part_reader_open(struct part_reader *reader, const struct store *store,
                      const struct task *task, struct error *error);
/* Checks that it is there, with the right kind and size. read() does this by itself. */
bool part_reader_open_entry(struct part_reader *reader, const Pb__Entry *entry,
                            struct error *error);
void part_reader_close(struct part_reader *reader);

/* Checks and syncs a copy, and only then puts it in place of whatever was there. */
bool part_receive(const struct store *store, struct task *task, struct part_source *source,
                  struct error *error);
