#include "client/lib/save/snapshot_copy.h"

#include <fcntl.h>

#include "common/clock.h"
#include "common/io.h"
#include "common/scope.h"
#include "common/text.h"

uint64_t snapshot_shard_offset(const struct snapshot *snapshot)
{
    return slot_align(snapshot->main.bytes);
}

static void start_gpu_copies(struct snapshot *snapshot, struct safetensors_layout *main,
                             struct safetensors_layout *shard)
{
    struct error *failure = &snapshot->save.failure;
    if (snapshot->cuda && cuda_start_copies(snapshot->cuda, main, snapshot->memory, failure))
        cuda_start_copies(snapshot->cuda, shard, snapshot->memory + snapshot_shard_offset(snapshot),
                          failure);
}

static void finish_copies(struct snapshot *snapshot, const struct safetensors_layout *main,
                          const struct safetensors_layout *shard, unsigned threads)
{
    /* The program's stream may still be writing the host's memory too, if that is pinned. */
    if (snapshot->cuda)
        cuda_await_copies(snapshot->cuda, &snapshot->save.failure);
    /* After a failure, a layout may still have extents that only the GPU can read. */
    if (snapshot->save.failure.code)
        return;
    int64_t began_ns = clock_steady_ns();
    safetensors_copy(main, snapshot->memory, threads);
    safetensors_copy(shard, snapshot->memory + snapshot_shard_offset(snapshot), threads);
    snapshot->host_copy_ns = clock_steady_ns() - began_ns;
}

void snapshot_copy_unfenced(struct snapshot *snapshot, unsigned threads)
{
    const epochd_save_options *options = &snapshot->save.options;
    struct error *failure = &snapshot->save.failure;
    if (!options->overlap || (!options->unfenced_count && !options->unfenced_shard_count))
        return;
    struct safetensors_layout main = {0}, shard = {0};
    if (safetensors_split(&snapshot->main, options->unfenced_count, &main, failure) &&
        safetensors_split(&snapshot->shard, options->unfenced_shard_count, &shard, failure)) {
        start_gpu_copies(snapshot, &main, &shard);
        finish_copies(snapshot, &main, &shard, threads);
    }
    safetensors_layout_clear(&main);
    safetensors_layout_clear(&shard);
}

void snapshot_start_gpu_copies(struct snapshot *snapshot)
{
    start_gpu_copies(snapshot, &snapshot->main, &snapshot->shard);
}

void snapshot_copy(struct snapshot *snapshot, unsigned threads)
{
    finish_copies(snapshot, &snapshot->main, &snapshot->shard, threads);
}

/* A piece at a time, since a worker that has no slot may be short of memory. */
static void append_through_gpu(struct snapshot *snapshot, const struct safetensors_layout *layout,
                               const char *directory)
{
    struct error *failure = &snapshot->save.failure;
    char path[PATH_MAX];
    text_format(path, sizeof path, "%s/" SNAPSHOT_FILE, directory);
    scoped_fd fd = open(path, O_WRONLY | O_APPEND | O_CLOEXEC);
    scoped_memory uint8_t *buffer = malloc(SAFETENSORS_PIECE_BYTES);
    bool written = fd >= 0 && buffer;
    for (size_t i = 0; i < layout->extent_count; i++) {
        for (struct extent rest = layout->extents[i]; written && rest.bytes > 0;) {
            size_t size =
                rest.bytes < SAFETENSORS_PIECE_BYTES ? rest.bytes : SAFETENSORS_PIECE_BYTES;
            if (!cuda_read(snapshot->cuda, (struct extent){.data = rest.data, .bytes = size},
                           buffer, failure))
                return;
            written = io_write_all(fd, buffer, size);
            rest.data = (const uint8_t *)rest.data + size;
            rest.bytes -= size;
        }
    }
    if (!written || close(scope_take_fd(&fd)) < 0)
        error_set_system(failure, errno, "cannot write %s", path);
}

static void write_file(struct snapshot *snapshot, bool shard)
{
    struct save *save = &snapshot->save;
    const struct safetensors_layout *layout = shard ? &snapshot->shard : &snapshot->main;
    if (layout->bytes == 0)
        return;
    save_write_file(save, shard, SNAPSHOT_FILE,
                    snapshot->cuda ? &(struct safetensors_layout){0} : layout);
    if (snapshot->cuda && !save->failure.code)
        append_through_gpu(snapshot, layout, shard ? save->shard_path : save->main_path);
}

void snapshot_write_files(struct snapshot *snapshot)
{
    write_file(snapshot, false);
    write_file(snapshot, true);
}

void snapshot_free(struct snapshot *snapshot)
{
    safetensors_layout_clear(&snapshot->main);
    safetensors_layout_clear(&snapshot->shard);
    free(snapshot->state);
    free(snapshot);
}
