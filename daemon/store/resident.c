#include "daemon/store/resident.h"

#include <fcntl.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include "common/mapping.h"
#include "common/memory_room.h"
#include "common/parallel.h"
#include "common/scope.h"
#include "daemon/base/memory.h"
#include "daemon/files/blocks.h"
#include "daemon/store/directories.h"
#include "daemon/store/read.h"
#include "daemon/store/receive.h"
#include "daemon/store/walk.h"
#include "proto/protocol.h"

/* The kernel refuses while any mapping could write, and counts a shared one of ours as such. */
static bool seal(const struct resident_memory *memory, struct error *error)
{
    return (mmap(memory->start, memory->bytes, PROT_READ, MAP_PRIVATE | MAP_FIXED, memory->fd, 0) !=
                MAP_FAILED &&
            fcntl(memory->fd, F_ADD_SEALS, F_SEAL_WRITE) == 0) ||
           fail_errno(error, "cannot seal its memory");
}

static bool hash_block(void *memory, const struct block *block, struct error *error)
{
    (void)error;
    *block->sum = checksum_of((const uint8_t *)memory + block->offset, block->size);
    return true;
}

static bool verify_memory(struct task *task, const struct part_source *stored, struct error *error)
{
    const Pb__Entry *entry = stored->manifest->entries[0];
    struct pass pass = {.task = task,
                        .bytes = task->part.bytes,
                        .threads = parallel_cpus(),
                        .work = hash_block,
                        .context = (void *)task->part.snapshot};
    struct resident_memory *memory = task->part.resident;
    if (!seal(memory, error) || !blocks_check(&pass, entry, error))
        return false;
    memory->digest = checksum_of(entry->checksum.data, entry->checksum.len);
    memory->manifest = stored->sealed_manifest;
    memory->manifest.data = memory_copy(memory->manifest.data, memory->manifest.size);
    return true;
}

/* So that a restore still finds what anything but the disk itself has done to the file. */
static bool check_untouched(struct part_reader *reader, struct error *error)
{
    struct stat file;
    struct stat manifest;
    if (!part_reader_open_entry(reader, reader->source.manifest->entries[0], error))
        return false;
    if (fstat(reader->fd, &file) < 0 ||
        fstatat(reader->directory, layout_manifest(reader->part).text, &manifest, 0) < 0)
        return fail_errno(error, "cannot tell when its file last changed");
    return (file.st_mtim.tv_sec != manifest.st_mtim.tv_sec
                ? file.st_mtim.tv_sec < manifest.st_mtim.tv_sec
                : file.st_mtim.tv_nsec <= manifest.st_mtim.tv_nsec) ||
           fail(error, ERROR_LOST, "its file has changed since it was stored");
}

bool store_check_resident(const struct store *store, struct task *task, struct error *error)
{
    scoped_reader reader;
    if (!part_reader_open(&reader, store, task, error))
        return false;
    const Pb__Manifest *manifest = reader.source.manifest;
    if (manifest->n_entries != 1 || manifest->entries[0]->bytes != task->part.bytes)
        return fail(error, ERROR_LOST, "its manifest is of other files");
    return (task->part.resident->manifest.data || verify_memory(task, &reader.source, error)) &&
           check_untouched(&reader, error);
}

struct memory_source {
    struct part_source source;
    const uint8_t *snapshot;
};

static bool read_memory(struct part_source *source, const Pb__Entry *entry, uint64_t offset,
                        void *buffer, size_t size, struct error *error)
{
    (void)entry;
    (void)error;
    memcpy(buffer, container_of(source, struct memory_source, source)->snapshot + offset, size);
    return true;
}

bool store_rewrite_part(const struct store *store, struct task *task, struct error *error)
{
    struct memory_source memory = {{task->part.resident->manifest, .read = read_memory},
                                   task->part.snapshot};
    bool stored = part_source_unseal(&memory.source, task, error) &&
                  part_receive(store, task, &memory.source, error);
    message_free(memory.source.manifest);
    return stored;
}

static int64_t spare_memory_bytes(void)
{
    struct memory_room room;
    memory_room_find(&room);
    return memory_room_spare_bytes(&room);
}

bool store_measure_memory(const struct store *store, struct task *task, struct error *error)
{
    (void)store;
    (void)error;
    task->is_memory_ample = spare_memory_bytes() >= 0;
    return true;
}

struct preloading {
    struct task *task;
    int64_t room_bytes;
};

static bool read_file(void *context, const struct walk_entry *entry, struct error *error)
{
    struct preloading *preloading = context;
    struct task *task = preloading->task;
    off_t bytes = S_ISREG(entry->status.st_mode) ? entry->status.st_size : 0;
    /* What does not fit would only push out what came before it. */
    if ((preloading->room_bytes -= bytes) < 0)
        return fail(error, ERROR_NO_SPACE, "it does not fit in memory");
    for (off_t at = 0; at < bytes && !task->cancelled; at += BLOCK_BYTES, task->progress++)
        mapping_load(entry->fd, (uint64_t)at,
                     (uint64_t)(bytes - at < BLOCK_BYTES ? bytes - at : BLOCK_BYTES));
    return !task->cancelled || fail(error, ERROR_UNAVAILABLE, "epochd is stopping");
}

/* Never fails: a restore verifies the part in any case, and reports what is wrong with it. */
bool store_preload_part(const struct store *store, struct task *task, struct error *error)
{
    scoped_fd directory = store_open_checkpoint(store, &task->job, task->preload.ref);
    if (directory >= 0)
        walk(directory, layout_part(task->preload.part).text, geteuid(), read_file,
             &(struct preloading){task, spare_memory_bytes()}, error);
    return true;
}
