#include "client/lib/tensors/safetensors_read.h"

#include <endian.h>
#include <fcntl.h>
#include <jansson.h>
#include <stdatomic.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>

#include "client/lib/tensors/safetensors_write.h"
#include "client/lib/tensors/tensor_shape.h"
#include "client/lib/tensors/uncached_copy.h"
#include "common/io.h"
#include "common/parallel.h"
#include "common/rules.h"
#include "common/scope.h"
#include "proto/protocol.h"

struct epochd_tensors {
    int fd;
    struct resident *resident; /* in place of the file, with its bytes at `memory` */
    const uint8_t *memory;
    void *mapping; /* in place of both: `memory`, where this is to unmap it */
    uint64_t file_bytes, data_offset, data_bytes;
    json_t *header; /* owns the names; once read, it maps each to its index */
    epochd_tensor *list;
    uint64_t *offsets;
    size_t count, listed; /* a rank's opaque state comes last, and is not listed */
};

static bool read_numbers(const json_t *array, uint64_t *numbers)
{
    for (size_t i = 0; i < json_array_size(array); i++) {
        const json_t *number = json_array_get(array, i);
        if (!json_is_integer(number) || json_integer_value(number) < 0)
            return false;
        numbers[i] = (uint64_t)json_integer_value(number);
    }
    return json_is_array(array);
}

static bool read_entry(epochd_tensors *tensors, const char *name, const json_t *entry,
                       struct error *error)
{
    const json_t *shape = json_object_get(entry, "shape");
    const json_t *offsets = json_object_get(entry, "data_offsets");
    uint64_t *dimensions = calloc(json_array_size(shape) + 1, sizeof *dimensions);
    if (!dimensions)
        return fail_memory(error);
    size_t index = tensors->count++;
    epochd_tensor *tensor = &tensors->list[index];
    *tensor = (epochd_tensor){.name = name, .ndim = json_array_size(shape), .shape = dimensions};

    uint64_t range[2] = {0};
    uint64_t bytes;
    dtype_from_name(json_string_value(json_object_get(entry, "dtype")), &tensor->dtype);
    if (!read_numbers(shape, dimensions) || json_array_size(offsets) != 2 ||
        !read_numbers(offsets, range))
        return fail(error, ERROR_INVALID, "tensor \"%s\" has a bad shape or bad offsets", name);
    if (!tensor_measure(tensor, &bytes, error))
        return false;
    if (range[0] + bytes != range[1] || range[1] > tensors->data_bytes)
        return fail(error, ERROR_INVALID, "tensor \"%s\" does not fit its offsets", name);
    tensors->offsets[index] = tensors->data_offset + range[0];
    return true;
}

static bool index_entry(epochd_tensors *tensors, void *at, struct error *error)
{
    return read_entry(tensors, json_object_iter_key(at), json_object_iter_value(at), error) &&
           (json_object_iter_set_new(tensors->header, at,
                                     json_integer((json_int_t)tensors->count - 1)) == 0 ||
            fail_memory(error));
}

static bool read_entries(epochd_tensors *tensors, struct error *error)
{
    json_t *header = tensors->header;
    json_object_del(header, "__metadata__");
    if (!rules_check_count(json_object_size(header), LIMIT_TENSORS, "tensors", error))
        return false;
    tensors->list = calloc(json_object_size(header) + 1, sizeof *tensors->list);
    tensors->offsets = calloc(json_object_size(header) + 1, sizeof *tensors->offsets);
    if (!tensors->list || !tensors->offsets)
        return fail_memory(error);

    for (void *at = json_object_iter(header); at; at = json_object_iter_next(header, at))
        if (strcmp(json_object_iter_key(at), STATE_NAME) != 0 && !index_entry(tensors, at, error))
            return false;
    tensors->listed = tensors->count;
    void *state = json_object_iter_at(header, STATE_NAME);
    return !state || index_entry(tensors, state, error);
}

static bool read_at(const epochd_tensors *tensors, void *to, size_t size, uint64_t offset)
{
    if (!tensors->memory)
        return io_read_all_at(tensors->fd, to, size, offset);
    uncached_copy(to, tensors->memory + offset, size);
    return true;
}

static bool read_header(epochd_tensors *tensors, struct error *error)
{
    uint64_t length = 0;
    if (tensors->file_bytes >= SAFETENSORS_LENGTH_BYTES &&
        !read_at(tensors, &length, SAFETENSORS_LENGTH_BYTES, 0))
        return fail_errno(error, "reading failed");
    length = le64toh(length);
    if (length > LIMIT_TENSOR_HEADER_BYTES ||
        SAFETENSORS_LENGTH_BYTES + length > tensors->file_bytes)
        return fail(error, ERROR_INVALID, "it is not a safetensors file");
    tensors->data_offset = SAFETENSORS_LENGTH_BYTES + length;
    tensors->data_bytes = tensors->file_bytes - tensors->data_offset;

    scoped_memory char *text = malloc(length + 1);
    if (!text)
        return fail_memory(error);
    if (!read_at(tensors, text, length, SAFETENSORS_LENGTH_BYTES))
        return fail_errno(error, "reading failed");
    tensors->header = json_loadb(text, length, JSON_REJECT_DUPLICATES, NULL);
    if (!json_is_object(tensors->header))
        return fail(error, ERROR_INVALID, "its header is not a JSON object with distinct names");
    return read_entries(tensors, error);
}

static bool open_file(epochd_tensors *tensors, const char *path, struct error *error)
{
    tensors->fd = open(path, O_RDONLY | O_CLOEXEC);
    if (tensors->fd < 0 && errno == ENOENT)
        return fail(error, ERROR_INVALID,
                    "there is no %s: either this checkpoint is no snapshot, so read its files "
                    "instead, or it has been pruned, so read it before the next save",
                    path);
    struct stat status;
    if (tensors->fd < 0 || fstat(tensors->fd, &status) < 0)
        return fail_errno(error, "cannot open %s", path);
    tensors->file_bytes = (uint64_t)status.st_size;
    return read_header(tensors, error) ||
           fail(error, error->code, "cannot use %s: %s", path, error->text);
}

epochd_tensors *safetensors_open(const char *path, struct error *error)
{
    epochd_tensors *tensors = calloc(1, sizeof *tensors);
    if (!tensors) {
        (void)fail_memory(error);
        return NULL;
    }
    tensors->fd = -1;
    if (!path || open_file(tensors, path, error))
        return tensors;
    safetensors_close(tensors);
    return NULL;
}

bool safetensors_open_resident(struct resident *resident, epochd_tensors **tensors,
                               struct error *error)
{
    uint64_t bytes;
    const uint8_t *memory = resident_use(resident, &bytes);
    *tensors = memory ? safetensors_open(NULL, error) : NULL;
    if (!*tensors) {
        if (memory)
            resident_end_use(resident);
        return !memory;
    }
    **tensors =
        (epochd_tensors){.fd = -1, .resident = resident, .memory = memory, .file_bytes = bytes};
    if (read_header(*tensors, error))
        return true;
    safetensors_close(*tensors);
    *tensors = NULL;
    return fail(error, error->code, "cannot use the snapshot: %s", error->text);
}

epochd_tensors *safetensors_open_mapping(void *mapping, uint64_t bytes, struct error *error)
{
    epochd_tensors *tensors = safetensors_open(NULL, error);
    if (!tensors) {
        munmap(mapping, bytes);
        return NULL;
    }
    *tensors =
        (epochd_tensors){.fd = -1, .memory = mapping, .mapping = mapping, .file_bytes = bytes};
    if (!read_header(tensors, error)) {
        safetensors_close(tensors);
        return NULL;
    }
    for (size_t i = 0; i < tensors->count; i++)
        tensors->list[i].data = (uint8_t *)mapping + tensors->offsets[i];
    return tensors;
}

void safetensors_close(epochd_tensors *tensors)
{
    if (!tensors)
        return;
    for (size_t i = 0; i < tensors->count; i++)
        free((void *)tensors->list[i].shape);
    free(tensors->list);
    free(tensors->offsets);
    json_decref(tensors->header);
    scope_close(&tensors->fd);
    if (tensors->resident)
        resident_end_use(tensors->resident);
    if (tensors->mapping)
        munmap(tensors->mapping, tensors->file_bytes);
    free(tensors);
}

const epochd_tensor *safetensors_list(const epochd_tensors *tensors, size_t *count)
{
    *count = tensors->listed;
    return tensors->list;
}

const epochd_tensor *safetensors_find(const epochd_tensors *tensors, const char *name)
{
    const json_t *index = json_object_get(tensors->header, name);
    return index ? &tensors->list[json_integer_value(index)] : NULL;
}

static bool has_same_type_and_shape(const epochd_tensor *a, const epochd_tensor *b)
{
    return a->dtype == b->dtype && a->ndim == b->ndim &&
           (a->ndim == 0 || memcmp(a->shape, b->shape, a->ndim * sizeof *a->shape) == 0);
}

bool safetensors_match(const epochd_tensors *tensors, const epochd_tensor *into, size_t count,
                       struct error *error)
{
    if (count && !api_require(into, error))
        return false;
    for (size_t i = 0; i < count; i++) {
        uint64_t bytes;
        if (!tensor_check(&into[i], &bytes, error))
            return false;
        const epochd_tensor *saved = safetensors_find(tensors, into[i].name);
        if (!saved)
            return fail(error, ERROR_MISMATCH, "the checkpoint has no tensor \"%s\"", into[i].name);
        if (!has_same_type_and_shape(saved, &into[i]))
            return fail(error, ERROR_MISMATCH, "tensor \"%s\" was saved as %s, not %s", saved->name,
                        tensor_describe(saved).text, tensor_describe(&into[i]).text);
    }
    return true;
}

struct parallel_read {
    const epochd_tensors *tensors;
    const epochd_tensor *into;
    size_t count;
    atomic_uint_fast64_t taken; /* of the pieces of all tensors, one after another */
    atomic_int errnum;
};

static uint64_t bytes_of(const epochd_tensor *matched)
{
    uint64_t bytes = 0;
    tensor_measure(matched, &bytes, &(struct error){0});
    return bytes;
}

static void *read_pieces(void *argument)
{
    struct parallel_read *reading = argument;
    const epochd_tensors *tensors = reading->tensors;
    uint64_t piece = 0;
    uint64_t own = reading->taken++;
    for (const epochd_tensor *tensor = reading->into;
         tensor < reading->into + reading->count && !reading->errnum; tensor++) {
        uint64_t bytes = bytes_of(tensor);
        for (uint64_t at = 0; at < bytes; at += SAFETENSORS_PIECE_BYTES) {
            if (piece++ != own)
                continue;
            uint64_t offset =
                tensors->offsets[safetensors_find(tensors, tensor->name) - tensors->list];
            size_t size =
                bytes - at < SAFETENSORS_PIECE_BYTES ? bytes - at : SAFETENSORS_PIECE_BYTES;
            if (!read_at(tensors, (uint8_t *)tensor->data + at, size, offset + at))
                reading->errnum = errno;
            own = reading->taken++;
        }
    }
    return NULL;
}

bool safetensors_read(const epochd_tensors *tensors, const epochd_tensor *into, size_t count,
                      struct error *error)
{
    if (count == 0)
        return true;
    if (tensors->resident && resident_is_inherited(tensors->resident))
        return fail(error, ERROR_INVALID,
                    "these tensors were opened before a fork; open them again");
    uint64_t total = 0;
    for (size_t i = 0; i < count; i++)
        total += bytes_of(&into[i]);
    struct parallel_read reading = {tensors, into, count};
    parallel_run(total > SAFETENSORS_PIECE_BYTES ? parallel_cpus() : 1, read_pieces, &reading);
    errno = reading.errnum;
    return !errno || fail_errno(error, "cannot read the tensors");
}
