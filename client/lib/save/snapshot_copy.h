/* Getting a snapshot's tensors into a slot, or into files. Any error here fails its save. */
#pragma once

#include "client/lib/save/pending_save.h"

struct snapshot {
    struct save save;
    struct safetensors_layout main, shard;
    uint8_t *memory;   /* the slot's, borrowed; the two files are copied to it */
    void *state;       /* its own copy of the program's, with overlap */
    struct cuda *cuda; /* the job's, or NULL unless some tensors may be on a GPU */
    int64_t host_copy_ns;
};

/* Where the shard's file starts in the slot. */
uint64_t snapshot_shard_offset(const struct snapshot *snapshot);
/* Before an overlapped copy: copies the tensors that no fence covers, and leaves them out of it. */
void snapshot_copy_unfenced(struct snapshot *snapshot, unsigned threads);
/* Starts copying the tensors that are on a GPU to the slot. */
void snapshot_start_gpu_copies(struct snapshot *snapshot);
/* Waits for those, and copies the others. Needs no lock. */
void snapshot_copy(struct snapshot *snapshot, unsigned threads);
/* For a snapshot that has no slot. Needs the job locked. */
void snapshot_write_files(struct snapshot *snapshot);
void snapshot_free(struct snapshot *snapshot);
