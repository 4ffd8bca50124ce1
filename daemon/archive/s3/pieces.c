#include "daemon/archive/s3/pieces.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "common/checksum.h"
#include "common/scope.h"
#include "common/text.h"
#include "daemon/base/memory.h"
#include "daemon/files/manifest.h"
#include "daemon/model/layout.h"
#include "daemon/model/message.h"
#include "proto/limits.h"

enum {
    PIECE_BYTES = 8 * BLOCK_BYTES,
    /* S3's limit for one upload. */
    MOST_PIECES = 10 * 1000,
};

char *s3_job_path(const struct job *job)
{
    return memory_format(LAYOUT_USERS "/%s/" LAYOUT_JOBS "/%s", layout_user(job->uid).text,
                         job->key.text);
}

char *s3_index_path(const struct job *job)
{
    return memory_format(LAYOUT_INDEXES "/%s/%s", layout_user(job->uid).text, job->key.text);
}

char *s3_checkpoint_path(const struct job *job, struct checkpoint_ref ref)
{
    scoped_memory char *directory = s3_job_path(job);
    return memory_format("%s/%s", directory, layout_checkpoint(ref).text);
}

char *s3_manifest_path(const char *checkpoint, uint32_t part)
{
    return memory_format("%s/%s", checkpoint, layout_manifest(part).text);
}

/* MinIO trims the spaces of a component, and then refuses . and .. */
static bool is_safe_key(const char *path)
{
    scoped_memory char *framed = memory_format("/%s/", path);
    return strlen(path) <= LIMIT_S3_PATH_BYTES && text_is_utf8(path) && !text_find_control(path) &&
           !strchr(path, '\\') && !strstr(framed, "/ ") && !strstr(framed, " /") &&
           !strstr(framed, "/../") && !strstr(framed, "/./");
}

char *s3_entry_path(const char *checkpoint, uint32_t part, const Pb__Entry *entry)
{
    scoped_memory char *path = manifest_entry_path(entry);
    if (is_safe_key(path))
        return memory_format("%s/%s/%s", checkpoint, layout_part(part).text, path);
    XXH128_hash_t hash = XXH3_128bits(path, strlen(path));
    return memory_format("%s/%s.hashed/%016" PRIx64 "%016" PRIx64, checkpoint,
                         layout_part(part).text, hash.high64, hash.low64);
}

bool pieces_are_several(const Pb__Entry *entry)
{
    return entry->bytes > PIECE_BYTES;
}

struct pieces pieces_of(const Pb__Manifest *manifest)
{
    struct pieces pieces = {0};
    for (size_t i = 0; i < manifest->n_entries; i++) {
        const Pb__Entry *entry = manifest->entries[i];
        uint64_t least = (blocks_count(entry->bytes) + MOST_PIECES - 1) / MOST_PIECES * BLOCK_BYTES;
        uint64_t size = least > PIECE_BYTES ? least : PIECE_BYTES;
        for (uint64_t at = 0; !entry->directory && (at == 0 || at < entry->bytes); at += size)
            array_append(
                pieces.items, pieces.count,
                ((struct piece){i, at, entry->bytes - at < size ? entry->bytes - at : size}));
    }
    return pieces;
}

void pieces_clear(struct pieces *pieces)
{
    free(pieces->items);
}

struct block_check block_check_begin(const Pb__Entry *entry)
{
    return (struct block_check){entry, memory_require(XXH3_createState())};
}

bool block_check_add(struct block_check *check, uint64_t offset, const void *data, size_t size)
{
    for (const uint8_t *next = data; size > 0;) {
        uint64_t block = offset / BLOCK_BYTES;
        size_t room = BLOCK_BYTES - offset % BLOCK_BYTES;
        size_t taken = size < room ? size : room;
        if (room == BLOCK_BYTES)
            XXH3_128bits_reset(check->state);
        XXH3_128bits_update(check->state, next, taken);
        next += taken;
        offset += taken;
        size -= taken;
        if (taken < room && offset < check->entry->bytes)
            continue;
        checksum sum = checksum_canonical(XXH3_128bits_digest(check->state));
        if (memcmp(&sum, check->entry->checksum.data + block * sizeof sum, sizeof sum) != 0)
            return false;
    }
    return true;
}

void block_check_clear(struct block_check *check)
{
    XXH3_freeState(check->state);
}
