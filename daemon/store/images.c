/* A reader looks its image up for each chunk, since the slot is another save's once unshared. */
#include "daemon/store/images.h"

#include <pthread.h>
#include <string.h>

#include "common/parallel.h"
#include "daemon/store/blocks.h"
#include "daemon/store/internal.h"
#include "proto/protocol.h"

struct image {
    struct list link;
    struct job job;
    struct checkpoint_ref ref;
    uint32_t part;
    const uint8_t *memory;
    Pb__Manifest *manifest;
};

struct images {
    pthread_rwlock_t lock;
    struct list shared;
};

struct images *images_new(void)
{
    struct images *images = memory_new(struct images);
    /* By default, readers that overlap could keep a save from ever unsharing. */
    images->lock = (pthread_rwlock_t)PTHREAD_RWLOCK_WRITER_NONRECURSIVE_INITIALIZER_NP;
    list_init(&images->shared);
    return images;
}

void images_free(struct images *images)
{
    free(images);
}

static bool is_of(const struct image *image, const struct job *job, struct checkpoint_ref ref)
{
    return checkpoint_ref_equal(image->ref, ref) && job_equal(&image->job, job);
}

/* Unlock it afterwards, whatever it finds. */
static const struct image *lock_and_find(struct images *images, const struct task *task)
{
    pthread_rwlock_rdlock(&images->lock);
    list_each (struct image, image, &images->shared, link)
        if (image->part == task->part.number &&
            is_of(image, &task->job, checkpoint_ref_of(task->part.commit->checkpoint)))
            return image;
    return NULL;
}

static bool hash_block(void *memory, const struct block *block, struct error *error)
{
    (void)error;
    *block->sum = checksum_of((const uint8_t *)memory + block->offset, block->size);
    return true;
}

static Pb__Manifest *describe(struct task *task, struct error *error)
{
    struct blob sums;
    blocks_pass(&(struct pass){.task = task,
                               .bytes = task->part.bytes,
                               .threads = task->part.bytes > BLOCK_BYTES ? parallel_cpus() : 1,
                               .work = hash_block,
                               .context = (void *)task->part.image},
                &sums, error);
    Pb__Manifest manifest = manifest_of(task);
    Pb__Entry entry = manifest_entry_of(SNAPSHOT_FILE, IMAGE_MODE, task->part.bytes, &sums);
    manifest.entries = &(Pb__Entry *){&entry};
    manifest.n_entries = 1;
    Pb__Manifest *copy = message_copy(&manifest);
    free(sums.data);
    return copy;
}

bool store_share_image(const struct store *store, struct task *task, struct error *error)
{
    struct image *image = memory_new(struct image);
    *image = (struct image){.job = task->job,
                            .ref = checkpoint_ref_of(task->part.commit->checkpoint),
                            .part = task->part.number,
                            .memory = task->part.image,
                            .manifest = describe(task, error)};
    pthread_rwlock_wrlock(&store->images->lock);
    list_append(&store->images->shared, &image->link);
    pthread_rwlock_unlock(&store->images->lock);
    return true;
}

bool store_unshare_images(const struct store *store, struct task *task, struct error *error)
{
    (void)error;
    pthread_rwlock_wrlock(&store->images->lock);
    list_each (struct image, image, &store->images->shared, link) {
        if (is_of(image, &task->job, task->ref)) {
            list_remove(&image->link);
            message_free(image->manifest);
            free(image);
        }
    }
    pthread_rwlock_unlock(&store->images->lock);
    return true;
}

void images_find_sums(struct images *images, const struct task *task, struct blob *sums)
{
    const struct image *image = lock_and_find(images, task);
    if (image) {
        const ProtobufCBinaryData *found = &image->manifest->entries[0]->checksum;
        *sums = (struct blob){memory_copy(found->data, found->len), found->len};
    }
    pthread_rwlock_unlock(&images->lock);
}

static bool read_chunk(struct part_source *source, const Pb__Entry *entry, uint64_t offset,
                       void *buffer, size_t size, struct error *error)
{
    const struct image_reader *reader = container_of(source, struct image_reader, source);
    const struct image *image = lock_and_find(reader->images, reader->task);
    bool found = image && image->manifest->entries[0]->bytes == entry->bytes;
    if (found)
        memcpy(buffer, image->memory + offset, size);
    pthread_rwlock_unlock(&reader->images->lock);
    return found || fail(error, ERROR_UNAVAILABLE, "its save has ended");
}

bool image_reader_open(struct image_reader *reader, struct images *images, const struct task *task)
{
    const struct image *image = lock_and_find(images, task);
    if (image)
        *reader = (struct image_reader){
            {message_seal(image->manifest), message_copy(image->manifest), read_chunk},
            images,
            task};
    pthread_rwlock_unlock(&images->lock);
    return image != NULL;
}
