/*
 * What the two ends of a transfer agree on. The fetching side sends a Fetch, reads all of its
 * answer, and may then send another. The holder remembers nothing from one to the next.
 *
 * A Fetch with no ranges is answered by one frame, with a PartHead. Otherwise there is a
 * frame for each piece of each range, which is empty if the fetching side has that piece already.
 * A frame whose length has FAILURE_BIT set holds an Error instead, and ends the answer.
 */
#pragma once

#include "common/checksum.h"
#include "daemon/files/blocks.h"

#define FAILURE_BIT (UINT32_C(1) << 31)

enum {
    /* A part of no more than this comes with its manifest, which spares a round trip. */
    SMALL_PART_BYTES = 32 * 1024,
    /* The least that is sent for a change. */
    GUESSED_PIECE_BYTES = 32 * 1024,
    /*
     * In failure time-outs, for any wait of either end, also that for the next Fetch. A dead node
     * is noticed sooner, by its link; this is for a busy disk.
     */
    TIMEOUTS_PER_WAIT = 12,
};

/* Of the piece that starts `done` bytes into a range. */
static inline size_t piece_bytes(size_t range_bytes, size_t done, bool has_guess)
{
    size_t most = has_guess ? GUESSED_PIECE_BYTES : PART_CHUNK_BYTES;
    return range_bytes - done < most ? range_bytes - done : most;
}

static inline size_t guessed_piece_count(size_t range_bytes)
{
    return (range_bytes + GUESSED_PIECE_BYTES - 1) / GUESSED_PIECE_BYTES;
}

/* It may be short, since the block's own checksum decides in the end. */
static inline uint64_t piece_hash(const uint8_t *piece, size_t size)
{
    return XXH3_64bits(piece, size);
}
