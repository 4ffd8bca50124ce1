#include "daemon/files/manifest.h"

#include <string.h>
#include <sys/stat.h>

#include "common/checksum.h"
#include "common/error.h"
#include "daemon/base/memory.h"
#include "daemon/io/fs.h"
#include "daemon/model/layout.h"
#include "daemon/model/message.h"
#include "daemon/model/task.h"
#include "proto/limits.h"

Pb__Manifest manifest_of(const struct task *task)
{
    return (Pb__Manifest)MESSAGE(manifest, .format = RECORD_FORMAT, .uid = task->job.uid,
                                 .job = (char *)task->job.name, .part = task->part.number,
                                 .commit = (Pb__CommitRecord *)task->part.commit);
}

Pb__Entry manifest_entry_of(const char *path, mode_t mode, uint64_t bytes, const struct blob *sums)
{
    return (Pb__Entry)MESSAGE(entry, .path = {strlen(path), (uint8_t *)path}, .directory = !sums,
                              .mode = mode & ACCESSPERMS, .bytes = bytes,
                              .checksum = {sums ? sums->size : 0, sums ? sums->data : NULL});
}

char *manifest_entry_path(const Pb__Entry *entry)
{
    return memory_require(
        strndup(entry->path.len ? (const char *)entry->path.data : "", entry->path.len));
}

bool manifest_read(int directory, uint32_t part, struct blob *sealed)
{
    return fs_read_file(directory, layout_manifest(part).text, PART_MANIFEST_BYTES, sealed);
}

/* Memory and room on the disk are set aside for these sizes, before any byte has shown them. */
static bool check_sizes(const Pb__Manifest *manifest, struct error *error)
{
    uint64_t bytes = 0;
    for (size_t i = 0; i < manifest->n_entries; i++) {
        const Pb__Entry *entry = manifest->entries[i];
        if (entry->bytes > LIMIT_PART_BYTES - bytes)
            return fail(error, ERROR_LOST, "it lists more than %d TiB", LIMIT_PART_TEBIBYTES);
        if (entry->checksum.len != blocks_count(entry->bytes) * sizeof(checksum))
            return fail(error, ERROR_LOST, "a file's size does not agree with its checksums");
        bytes += entry->bytes;
    }
    return true;
}

Pb__Manifest *manifest_unseal(struct blob sealed, struct error *error)
{
    Pb__Manifest *manifest = message_unseal(&pb__manifest__descriptor, sealed, error);
    if (!manifest || check_sizes(manifest, error))
        return manifest;
    message_free(manifest);
    return NULL;
}

uint64_t manifest_bytes(const Pb__Manifest *manifest)
{
    uint64_t bytes = 0;
    for (size_t i = 0; i < manifest->n_entries; i++)
        bytes += manifest->entries[i]->bytes;
    return bytes;
}

bool manifest_is_of(const Pb__Manifest *manifest, const struct job *job, struct checkpoint_ref ref,
                    uint32_t part)
{
    struct job named;
    job_init(&named, manifest->uid, manifest->job);
    const Pb__Checkpoint *checkpoint = manifest->commit->checkpoint;
    return job_equal(&named, job) && manifest->part == part && checkpoint->id == ref.id &&
           checkpoint->attempt == ref.attempt;
}
