/* A snapshot is looked up for each read, since its slot is another save's once it is unshared. */
#include "daemon/store/held_part.h"

#include <errno.h>
#include <stdlib.h>

#include "common/error.h"
#include "daemon/base/memory.h"
#include "daemon/model/message.h"
#include "daemon/store/read.h"
#include "daemon/store/shared_parts.h"

bool held_part_read_manifest(const struct held_part *part, struct part_source *source,
                             struct error *error)
{
    source->manifest = shared_parts_copy_manifest(part->store->shared_parts, part->task);
    if (source->manifest) {
        source->sealed_manifest = message_seal(source->manifest);
        return true;
    }
    scoped_reader reader;
    if (!part_reader_open(&reader, part->store, part->task, error))
        return false;
    source->manifest = reader.source.manifest;
    source->sealed_manifest = reader.source.sealed_manifest;
    reader.source = (struct part_source){0};
    return true;
}

static bool read_from_disk(struct held_part *part, const Pb__Entry *file, uint64_t offset,
                           size_t size, struct error *error)
{
    struct part_reader *reader = &part->reader;
    if (!part->has_reader) {
        part->has_reader = true;
        if (!part_reader_open_files(reader, part->store, part->task, error))
            return false;
    }
    if (part->buffer.size != size) {
        free(part->buffer.data);
        part->buffer = (struct blob){memory_require(malloc(size)), size};
    }
    /* A read at the start opens the file by itself. */
    bool is_read =
        (offset == 0 || file == part->file || part_reader_open_entry(reader, file, error)) &&
        reader->source.read(&reader->source, file, offset, part->buffer.data, size, error);
    part->file = is_read ? file : NULL;
    part->offset = offset;
    return is_read;
}

const uint8_t *held_part_borrow(struct held_part *part, const Pb__Entry *file, uint64_t offset,
                                size_t size, struct error *error)
{
    const uint8_t *snapshot =
        shared_parts_borrow(part->store->shared_parts, part->task, file->bytes);
    part->is_borrowed = snapshot != NULL;
    if (snapshot)
        return snapshot + offset;
    bool is_buffered = file == part->file && offset == part->offset && size == part->buffer.size;
    return is_buffered || read_from_disk(part, file, offset, size, error) ? part->buffer.data
                                                                          : NULL;
}

void held_part_return(struct held_part *part)
{
    int errnum = errno;
    if (part->is_borrowed)
        shared_parts_return(part->store->shared_parts);
    part->is_borrowed = false;
    errno = errnum;
}

void held_part_close(struct held_part *part)
{
    if (part->has_reader)
        part_reader_close(&part->reader);
    free(part->buffer.data);
}
