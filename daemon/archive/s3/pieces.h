/* The keys of a part's objects, and the pieces in which its files are sent. */
#pragma once

#include "common/checksum.h"
#include "daemon/model/layout.h"
#include "daemon/model/message.h"

/* Beside a part's manifest while the part has multipart uploads, and with the same contents. */
#define UPLOADING_SUFFIX ".uploading"

/* Paths from the archive's prefix. The caller frees them. */
char *s3_job_path(const struct job *job);
char *s3_index_path(const struct job *job);
char *s3_checkpoint_path(const struct job *job, struct checkpoint_ref ref);
char *s3_manifest_path(const char *checkpoint, uint32_t part);
/* Its own path below the part, if every store takes that for a key, and otherwise a hash of it. */
char *s3_entry_path(const char *checkpoint, uint32_t part, const Pb__Entry *entry);

/* Whole blocks of a file, so that it can be checked by itself. An empty file has one. */
struct piece {
    size_t entry;
    uint64_t offset, bytes;
};

struct pieces {
    struct piece *items; /* in the manifest's order */
    size_t count;
};

struct pieces pieces_of(const Pb__Manifest *manifest);
void pieces_clear(struct pieces *pieces);
bool pieces_are_several(const Pb__Entry *entry);

/* Compares a file's bytes, as they come, with the checksums of its blocks. */
struct block_check {
    const Pb__Entry *entry;
    XXH3_state_t *state;
};

struct block_check block_check_begin(const Pb__Entry *entry);
/* From the start of a block on, in order. Returns false at the end of a block that differs. */
bool block_check_add(struct block_check *check, uint64_t offset, const void *data, size_t size);
void block_check_clear(struct block_check *check);
