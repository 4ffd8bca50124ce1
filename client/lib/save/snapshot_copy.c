#include "client/lib/save/snapshot_copy.h"

#include <fcntl.h>

#include "common/io.h"
#include "common/scope.h"
#include "common/text.h"

uint64_t snapshot_shard_offset(const struct snapshot *snapshot)
{
    return slot_align(snapshot->main.bytes);
}

void snapshot_start_gpu_copies(struct snapshot *snapshot)
{
    struct error *trouble = &snapshot->save.trouble;
    if (snapshot->cuda && cuda_start(snapshot->cuda, &snapshot->main, snapshot->memory, trouble))
        cuda_start(snapshot->cuda, &snapshot->shard,
                   snapshot->memory + snapshot_shard_offset(snapshot), trouble);
}

void snapshot_copy(struct snapshot *snapshot, unsigned threads)
{
    /* The program's stream may still be writing the host's memory too, if that is pinned. */
    if (snapshot->cuda)
        cuda_await(snapshot->cuda, &snapshot->save.trouble);
    /* After trouble, an image may still have extents that only the GPU can read. */
    if (!snapshot->save.trouble.code) {
        image_copy(&snapshot->main, snapshot->memory, threads);
        image_copy(&snapshot->shard, snapshot->memory + snapshot_shard_offset(snapshot), threads);
    }
}

/* A piece at a time, since a worker that has no slot may be short of memory. */
static void append_through_gpu(struct snapshot *snapshot, const struct image *image,
                               const char *directory)
{
    struct error *trouble = &snapshot->save.trouble;
    char path[PATH_MAX];
    text_format(path, sizeof path, "%s/" SNAPSHOT_FILE, directory);
    scoped_fd fd = open(path, O_WRONLY | O_APPEND | O_CLOEXEC);
    scoped_memory uint8_t *buffer = malloc(IMAGE_PIECE_BYTES);
    bool written = fd >= 0 && buffer;
    for (size_t i = 0; i < image->extent_count; i++) {
        for (struct extent rest = image->extents[i]; written && rest.bytes > 0;) {
            size_t size = rest.bytes < IMAGE_PIECE_BYTES ? rest.bytes : IMAGE_PIECE_BYTES;
            if (!cuda_read(snapshot->cuda, (struct extent){rest.data, size}, buffer, trouble))
                return;
            written = io_write_all(fd, buffer, size);
            rest = (struct extent){(const uint8_t *)rest.data + size, rest.bytes - size};
        }
    }
    if (!written || close(scope_take_fd(&fd)) < 0)
        error_set_system(trouble, errno, "cannot write %s", path);
}

static void write_file(struct snapshot *snapshot, bool shard)
{
    struct save *save = &snapshot->save;
    const struct image *image = shard ? &snapshot->shard : &snapshot->main;
    if (image->bytes == 0)
        return;
    save_write_file(save, shard, SNAPSHOT_FILE, snapshot->cuda ? &(struct image){0} : image);
    if (snapshot->cuda && !save->trouble.code)
        append_through_gpu(snapshot, image, shard ? save->shard_path : save->main_path);
}

void snapshot_write_files(struct snapshot *snapshot)
{
    write_file(snapshot, false);
    write_file(snapshot, true);
}

void snapshot_free(struct snapshot *snapshot)
{
    image_clear(&snapshot->main);
    image_clear(&snapshot->shard);
    free(snapshot->state);
    free(snapshot);
}
