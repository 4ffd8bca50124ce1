/*
 * A block with the same checksum in both manifests is taken from the same place. But one that has
 * changed only in part, or has moved since something before it changed its length, has another
 * checksum, as has one that is all new. Marks tell these apart at little cost: short samples of the
 * new file, which are looked for near their place in the old one. Only the blocks around a mark
 * that is found are read, so a state that has changed throughout costs a search for each mark.
 */
#include "daemon/store/older_copy.h"

#include <fcntl.h>
#include <stdlib.h>
#include <string.h>

#include "common/checksum.h"
#include "common/io.h"
#include "common/scope.h"
#include "daemon/base/memory.h"
#include "daemon/files/manifest.h"
#include "daemon/io/fs.h"
#include "daemon/model/layout.h"
#include "daemon/store/directories.h"
#include "daemon/store/scan.h"
#include "proto/protocol.h"

enum {
    /* A smaller file is sent sooner than it is read from a disk. */
    LEAST_FILE_BYTES = 64 * 1024,
    /* The newest of the job's checkpoints on this node, among which one is chosen. */
    CANDIDATES = 8,
    MARK_BYTES = 32,
    MARK_SPACING_BYTES = 4 * BLOCK_BYTES,
    /* To either side. The searches then read under a hundredth of a large file. */
    SEARCH_BYTES = 64 * 1024,
};

/* A shift is what to add to an offset in the new file, to get that in the old one. */
struct mark {
    bool is_found;
    int64_t shift;
};

struct older_file {
    const Pb__Entry *entry; /* NULL if there is none to use */
    struct mark *marks;     /* each in the middle of an equal share of the new file */
    size_t mark_count;
    int64_t last_shift;
};

struct older_copy {
    struct task *task;
    const Pb__Manifest *wanted;
    Pb__Manifest *manifest;
    int top;
    struct older_file *files; /* by their place in `wanted` */
};

static bool is_worth_guessing(const Pb__Entry *entry)
{
    return !entry->directory && entry->bytes >= LEAST_FILE_BYTES;
}

static Pb__Manifest *read_manifest(int directory, uint32_t part)
{
    struct blob sealed;
    Pb__Manifest *manifest = manifest_read(directory, part, &sealed)
                                 ? manifest_unseal(sealed, &(struct error){0})
                                 : NULL;
    free(sealed.data);
    return manifest;
}

/* The newest of the same series, or else the newest. It may be a damaged copy of the same part. */
static void choose(struct older_copy *copy, const struct store *store)
{
    const char *series = copy->wanted->commit->checkpoint->series;
    scoped_fd job = store_open_job(store, &copy->task->job);
    SCOPED(scan_clear) struct scan scan = {0};
    store_list_checkpoints(store, &copy->task->job, &scan, &(struct error){0});
    bool is_same_series = false;
    for (size_t i = 1; i <= scan.count && i <= CANDIDATES && !is_same_series; i++) {
        scoped_fd directory =
            fs_open_dir(job, layout_checkpoint(scan.found[scan.count - i].ref).text);
        Pb__Manifest *manifest = read_manifest(directory, copy->wanted->part);
        is_same_series = manifest && strcmp(manifest->commit->checkpoint->series, series) == 0;
        if (!manifest || (copy->manifest && !is_same_series)) {
            message_free(manifest);
            continue;
        }
        message_free(copy->manifest);
        scope_close(&copy->top);
        copy->manifest = manifest;
        copy->top = fs_open_dir(directory, layout_part(copy->wanted->part).text);
    }
}

static int compare_bytes(ProtobufCBinaryData a, ProtobufCBinaryData b)
{
    return a.len != b.len || a.len == 0 ? COMPARE(a.len, b.len) : memcmp(a.data, b.data, a.len);
}

static int compare_paths(const void *left, const void *right)
{
    return compare_bytes((*(Pb__Entry *const *)left)->path, (*(Pb__Entry *const *)right)->path);
}

static void pair_files(struct older_copy *copy)
{
    Pb__Entry **entries = copy->manifest->entries;
    size_t count = copy->manifest->n_entries;
    qsort(entries, count, sizeof(Pb__Entry *), compare_paths);
    copy->files = memory_zeroed(copy->wanted->n_entries, sizeof *copy->files);
    for (size_t i = 0; i < copy->wanted->n_entries; i++) {
        Pb__Entry *wanted = copy->wanted->entries[i];
        Pb__Entry **same = bsearch(&wanted, entries, count, sizeof(Pb__Entry *), compare_paths);
        if (!same || !is_worth_guessing(wanted) || !is_worth_guessing(*same))
            continue;
        struct older_file *file = &copy->files[i];
        file->entry = *same;
        if (wanted->bytes > BLOCK_BYTES &&
            compare_bytes(wanted->checksum, (*same)->checksum) != 0) {
            file->mark_count = wanted->bytes / MARK_SPACING_BYTES + 2;
            file->marks = memory_zeroed(file->mark_count, sizeof *file->marks);
        }
    }
}

struct older_copy *older_copy_open(const struct store *store, struct task *task,
                                   const Pb__Manifest *manifest)
{
    bool has_use = false;
    for (size_t i = 0; i < manifest->n_entries; i++)
        has_use |= is_worth_guessing(manifest->entries[i]);
    if (!has_use)
        return NULL;
    struct older_copy *copy = memory_new(struct older_copy);
    *copy = (struct older_copy){.task = task, .wanted = manifest, .top = -1};
    task->disk_calls++;
    choose(copy, store);
    task->disk_calls--;
    if (copy->top < 0 || copy->manifest->n_entries == 0) {
        older_copy_close(copy);
        return NULL;
    }
    pair_files(copy);
    return copy;
}

void older_copy_close(struct older_copy *copy)
{
    if (!copy)
        return;
    for (size_t i = 0; copy->files && i < copy->wanted->n_entries; i++)
        free(copy->files[i].marks);
    free(copy->files);
    message_free(copy->manifest);
    scope_close(&copy->top);
    free(copy);
}

static int open_file(const struct older_copy *copy, size_t file)
{
    scoped_memory char *path = manifest_entry_path(copy->files[file].entry);
    return fs_open_beneath(copy->top, path);
}

/* Of the new file, for each mark. The last few bytes are nobody's. */
static uint64_t share_bytes(const struct older_copy *copy, size_t file)
{
    return copy->wanted->entries[file]->bytes / copy->files[file].mark_count;
}

struct extent {
    int64_t start;
    size_t size;
};

static struct extent clip(const Pb__Entry *entry, int64_t start, size_t size)
{
    int64_t end = start + (int64_t)size;
    start = start < 0 ? 0 : start;
    end = end > (int64_t)entry->bytes ? (int64_t)entry->bytes : end;
    return (struct extent){start, end > start ? (size_t)(end - start) : 0};
}

static struct extent window_around(const Pb__Entry *entry, int64_t offset)
{
    return clip(entry, offset - SEARCH_BYTES, 2 * SEARCH_BYTES);
}

/* Where it is expected, or else the only place nearby. Bytes that repeat show no shift. */
static struct mark search(int fd, const Pb__Entry *entry, const struct range *sample, int64_t shift)
{
    int64_t expected = (int64_t)sample->offset + shift;
    struct extent window = window_around(entry, expected);
    scoped_memory uint8_t *bytes = memory_require(malloc(2 * SEARCH_BYTES));
    if (window.size < MARK_BYTES || !io_read_all_at(fd, bytes, window.size, (uint64_t)window.start))
        return (struct mark){0};
    if (clip(entry, expected, MARK_BYTES).size == MARK_BYTES &&
        memcmp(bytes + (expected - window.start), sample->buffer, MARK_BYTES) == 0)
        return (struct mark){true, shift};
    const uint8_t *end = bytes + window.size;
    const uint8_t *found = memmem(bytes, window.size, sample->buffer, MARK_BYTES);
    if (!found || memmem(found + 1, (size_t)(end - found - 1), sample->buffer, MARK_BYTES))
        return (struct mark){0};
    return (struct mark){true, window.start + (found - bytes) - (int64_t)sample->offset};
}

/* As far off as the mark before it, or else as far as the file's end is. */
static void find_mark(struct older_copy *copy, const struct range *sample)
{
    struct older_file *file = &copy->files[sample->file];
    int64_t end_shift =
        (int64_t)file->entry->bytes - (int64_t)copy->wanted->entries[sample->file]->bytes;
    scoped_fd fd = open_file(copy, sample->file);
    posix_fadvise(fd, 0, 0, POSIX_FADV_RANDOM);
    struct mark mark = search(fd, file->entry, sample, file->last_shift);
    if (!mark.is_found && llabs(end_shift - file->last_shift) > SEARCH_BYTES / 2)
        mark = search(fd, file->entry, sample, end_shift);
    if (mark.is_found)
        file->last_shift = mark.shift;
    file->marks[sample->offset / share_bytes(copy, sample->file)] = mark;
}

/* A busy disk would take its time over each read, so it is given all at once. */
static void read_ahead(const struct older_copy *copy, const struct range *sample)
{
    const struct older_file *file = &copy->files[sample->file];
    struct extent window = window_around(file->entry, (int64_t)sample->offset + file->last_shift);
    scoped_fd fd = open_file(copy, sample->file);
    if (window.size)
        posix_fadvise(fd, window.start, (off_t)window.size, POSIX_FADV_WILLNEED);
}

static void find_marks(struct older_copy *copy, const struct range *samples, size_t count)
{
    copy->task->disk_calls++;
    for (size_t i = 0; i < count; i++)
        read_ahead(copy, &samples[i]);
    for (size_t i = 0; i < count; i++, copy->task->progress++)
        find_mark(copy, &samples[i]);
    copy->task->disk_calls--;
}

bool older_copy_align(struct older_copy *copy, range_reader *read, void *context,
                      struct error *error)
{
    uint8_t buffers[RANGES_PER_BATCH][MARK_BYTES];
    struct range samples[RANGES_PER_BATCH];
    for (size_t file = 0, mark = 0; file < copy->wanted->n_entries;) {
        size_t count = 0;
        while (count < RANGES_PER_BATCH && file < copy->wanted->n_entries) {
            if (mark == copy->files[file].mark_count) {
                file++;
                mark = 0;
                continue;
            }
            uint64_t share = share_bytes(copy, file);
            samples[count] =
                (struct range){file, mark++ * share + share / 2, MARK_BYTES, buffers[count]};
            count++;
        }
        if (count && !read(context, samples, count, error))
            return false;
        find_marks(copy, samples, count);
    }
    return true;
}

static bool has_same_checksum(const Pb__Entry *a, const Pb__Entry *b, uint64_t offset)
{
    size_t at = offset / BLOCK_BYTES * sizeof(checksum);
    return offset < a->bytes && offset < b->bytes &&
           memcmp(a->checksum.data + at, b->checksum.data + at, sizeof(checksum)) == 0;
}

/* The mark of the block's own share, or else that of a neighbour. */
static struct mark locate(const struct older_copy *copy, const struct range *block)
{
    const struct older_file *file = &copy->files[block->file];
    if (file->entry &&
        has_same_checksum(file->entry, copy->wanted->entries[block->file], block->offset))
        return (struct mark){true, 0};
    if (file->mark_count == 0)
        return (struct mark){0};
    size_t own = (block->offset + block->size / 2) / share_bytes(copy, block->file);
    size_t candidates[] = {own, own - 1, own + 1};
    for (size_t i = 0; i < COUNT_OF(candidates); i++)
        if (candidates[i] < file->mark_count && file->marks[candidates[i]].is_found)
            return file->marks[candidates[i]];
    return (struct mark){0};
}

/* O_DIRECT reads whole pages, so a block that has moved is read from a little before it. */
static bool read_past_cache(int fd, uint8_t *buffer, uint64_t start)
{
    size_t early = start % SLOT_ALIGNMENT;
    fcntl(fd, F_SETFL, O_DIRECT);
    if (!io_read_all_at(fd, buffer, BLOCK_BYTES, start - early))
        return false;
    if (early == 0)
        return true;
    memmove(buffer, buffer + early, BLOCK_BYTES - early);
    fcntl(fd, F_SETFL, 0);
    posix_fadvise(fd, 0, 0, POSIX_FADV_RANDOM);
    return io_read_all_at(fd, buffer + BLOCK_BYTES - early, early, start + BLOCK_BYTES - early);
}

/* It is kept out of the cache, where it would push out the training's data. */
static bool read_block(const struct older_copy *copy, const struct range *block, int64_t start)
{
    struct extent extent = clip(copy->files[block->file].entry, start, block->size);
    scoped_fd fd = extent.size ? open_file(copy, block->file) : -1;
    if (fd < 0)
        return false;
    if (extent.size == BLOCK_BYTES)
        return read_past_cache(fd, block->buffer, (uint64_t)start);
    memset(block->buffer, 0, block->size);
    bool is_read = io_read_all_at(fd, block->buffer + (extent.start - start), extent.size,
                                  (uint64_t)extent.start);
    posix_fadvise(fd, extent.start, (off_t)extent.size, POSIX_FADV_DONTNEED);
    return is_read;
}

bool older_copy_guess(const struct older_copy *copy, const struct range *block)
{
    struct mark mark = locate(copy, block);
    if (!mark.is_found)
        return false;
    copy->task->disk_calls++;
    bool is_read = read_block(copy, block, (int64_t)block->offset + mark.shift);
    copy->task->disk_calls--;
    copy->task->progress++;
    return is_read;
}
