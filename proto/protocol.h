/* Framing, and the constants of the protocol that are not in a schema. */
#pragma once

#include <endian.h>
#include <stdint.h>
#include <string.h>

enum {
    /* Between clients and a daemon: wire.proto, which only ever grows. */
    PROTOCOL_VERSION = 1,
    /* Between daemons, which must have the same. Raise it with any change to what they send. */
    PEER_PROTOCOL_VERSION = 2,
    /* A frame is its length, as four big-endian bytes, and then one message. */
    FRAME_HEADER_BYTES = 4,
    /* Heartbeats and pings are sent this many times within the failure time-out. */
    BEATS_PER_TIMEOUT = 5,
    /* Images in a slot start at a multiple of this, so that they can be written with O_DIRECT. */
    SLOT_ALIGNMENT = 4096,
    /* Each block of a stored file has a checksum of its own. */
    BLOCK_BYTES = 4 * 1024 * 1024,
    /* The epoch of the state before training. */
    INITIAL_EPOCH = -1,
};

#define BACKUP_SERIES "backup"
/* Where pinned backups go when the backup is deleted. */
#define PINNED_SERIES "pinned"
/* Where the last backups of a stage go when it finishes. */
#define FINAL_SERIES "epochd.final"
#define SNAPSHOT_FILE "state.safetensors"
/* A rank's opaque state: a file in its shard, or in a snapshot a tensor. */
#define STATE_NAME "epochd.state"
#define MAIN_DIR_SUFFIX "main"
#define SHARD_DIR_SUFFIX "shard"

static inline void frame_put_length(uint8_t header[FRAME_HEADER_BYTES], uint32_t length)
{
    uint32_t big_endian = htobe32(length);
    memcpy(header, &big_endian, sizeof big_endian);
}

static inline uint32_t frame_length(const uint8_t header[FRAME_HEADER_BYTES])
{
    uint32_t big_endian;
    memcpy(&big_endian, header, sizeof big_endian);
    return be32toh(big_endian);
}

static inline uint64_t slot_align(uint64_t bytes)
{
    return (bytes + SLOT_ALIGNMENT - 1) / SLOT_ALIGNMENT * SLOT_ALIGNMENT;
}
