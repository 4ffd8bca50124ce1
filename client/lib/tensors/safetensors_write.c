#include "client/lib/tensors/safetensors_write.h"

#include <endian.h>
#include <jansson.h>
#include <stdatomic.h>
#include <string.h>

#include "client/lib/tensors/tensor_shape.h"
#include "client/lib/tensors/uncached_copy.h"
#include "common/io.h"
#include "common/parallel.h"
#include "common/rules.h"
#include "common/scope.h"

enum {
    /* The header is padded so that the data starts on a cache line. */
    DATA_ALIGNMENT = 64,
    MAX_ELEMENT_BYTES = 8,
    SAMPLE_BYTES = 32,
};

/* Wider types come first, which aligns every tensor without the gaps that the format forbids. */
static bool lay_out(struct safetensors_layout *layout, const epochd_tensor *tensors, size_t count,
                    uint64_t *offsets, struct error *error)
{
    for (size_t width = MAX_ELEMENT_BYTES; width > 0; width /= 2) {
        for (size_t i = 0; i < count; i++) {
            uint64_t bytes;
            if (!tensor_check(&tensors[i], &bytes, error))
                return false;
            if (dtype_bytes(tensors[i].dtype) != width)
                continue;
            layout->extents[layout->extent_count++] = (struct extent){tensors[i].data, bytes, i};
            offsets[2 * i] = layout->bytes;
            offsets[2 * i + 1] = layout->bytes += bytes;
        }
    }
    return true;
}

static json_t *numbers_to_json(const uint64_t *numbers, size_t count)
{
    json_auto_t *array = json_array();
    for (size_t i = 0; i < count; i++)
        if (json_array_append_new(array, json_integer((json_int_t)numbers[i])) < 0)
            return NULL;
    return json_incref(array);
}

static bool add_header_entry(json_t *header, const epochd_tensor *tensor, const uint64_t offsets[2],
                             struct error *error)
{
    if (json_object_get(header, tensor->name) || strcmp(tensor->name, "__metadata__") == 0)
        return fail(error, ERROR_INVALID, "the tensor name \"%s\" is taken; choose another",
                    tensor->name);
    json_t *entry = json_pack("{s:s, s:o, s:o}", "dtype", dtype_name(tensor->dtype), "shape",
                              numbers_to_json(tensor->shape, tensor->ndim), "data_offsets",
                              numbers_to_json(offsets, 2));
    if (!entry)
        return fail_memory(error);
    if (json_object_set_new(header, tensor->name, entry) < 0)
        return fail(error, ERROR_INVALID, "the tensor name \"%s\" is not valid UTF-8",
                    tensor->name);
    return true;
}

static bool encode_header(struct safetensors_header *made, const json_t *header,
                          struct error *error)
{
    scoped_memory char *text = json_dumps(header, JSON_COMPACT);
    if (!text)
        return fail_memory(error);
    size_t length = strlen(text);
    size_t size =
        (SAFETENSORS_LENGTH_BYTES + length + DATA_ALIGNMENT - 1) / DATA_ALIGNMENT * DATA_ALIGNMENT;
    if (!rules_check_count(size, LIMIT_TENSOR_HEADER_BYTES, "bytes of tensor names and shapes",
                           error))
        return false;
    free(made->text);
    *made = (struct safetensors_header){.text = malloc(size), .size = size};
    if (!made->text)
        return fail_memory(error);

    uint64_t padded_length = htole64(size - SAFETENSORS_LENGTH_BYTES);
    memset(made->text, ' ', size);
    memcpy(made->text, &padded_length, SAFETENSORS_LENGTH_BYTES);
    memcpy(made->text + SAFETENSORS_LENGTH_BYTES, text, length);
    return true;
}

static bool hash_descriptions(const epochd_tensor *tensors, size_t count, XXH128_hash_t *hash,
                              struct error *error)
{
    XXH3_state_t *state = XXH3_createState();
    if (!state)
        return fail_memory(error);
    XXH3_128bits_reset(state);
    for (const epochd_tensor *tensor = tensors; tensor < tensors + count; tensor++) {
        uint64_t kind[] = {tensor->dtype, tensor->ndim};
        XXH3_128bits_update(state, tensor->name, strlen(tensor->name) + 1);
        XXH3_128bits_update(state, kind, sizeof kind);
        XXH3_128bits_update(state, tensor->shape, tensor->ndim * sizeof *tensor->shape);
    }
    *hash = XXH3_128bits_digest(state);
    XXH3_freeState(state);
    return true;
}

static bool update_header(struct safetensors_header *header, const epochd_tensor *tensors,
                          size_t count, const uint64_t *offsets, struct error *error)
{
    XXH128_hash_t description = {0};
    if (count && !hash_descriptions(tensors, count, &description, error))
        return false;
    if (header->text && XXH128_isEqual(header->description, description))
        return true;
    json_auto_t *entries = json_object();
    for (size_t i = 0; entries && i < count; i++)
        if (!add_header_entry(entries, &tensors[i], &offsets[2 * i], error))
            return false;
    if (!encode_header(header, entries, error))
        return false;
    header->description = description;
    return true;
}

bool safetensors_plan(struct safetensors_layout *layout, const epochd_tensor *tensors, size_t count,
                      struct safetensors_header *header, struct error *error)
{
    *layout = (struct safetensors_layout){.extent_count = 1};
    if (!rules_check_count(count, LIMIT_TENSORS, "tensors", error) ||
        (count && !api_require(tensors, error)))
        return false;
    layout->extents = calloc(count + 1, sizeof *layout->extents);
    scoped_memory uint64_t *offsets = calloc(2 * count + 1, sizeof *offsets);
    if (!layout->extents || !offsets)
        return fail_memory(error);
    if (!lay_out(layout, tensors, count, offsets, error) ||
        !update_header(header, tensors, count, offsets, error))
        return false;
    layout->extents[0] = (struct extent){header->text, header->size, SIZE_MAX};
    layout->bytes += header->size;
    return true;
}

void safetensors_layout_clear(struct safetensors_layout *layout)
{
    free(layout->extents);
    *layout = (struct safetensors_layout){0};
}

bool safetensors_split(struct safetensors_layout *layout, size_t count,
                       struct safetensors_layout *first, struct error *error)
{
    *first = (struct safetensors_layout){0};
    if (count == 0 || layout->extent_count == 0)
        return true;
    struct extent *extents = calloc(layout->extent_count, sizeof *extents);
    if (!extents)
        return fail_memory(error);
    for (size_t i = 0; i < layout->extent_count; i++) {
        extents[i] = layout->extents[i];
        (extents[i].tensor < count ? layout->extents : extents)[i].data = NULL;
    }
    *first = (struct safetensors_layout){extents, layout->extent_count, layout->bytes};
    return true;
}

uint64_t safetensors_sample(const struct safetensors_layout *layout)
{
    uint64_t hash = 0;
    for (size_t i = 0; i < layout->extent_count; i++) {
        const struct extent *extent = &layout->extents[i];
        size_t size = extent->bytes < SAMPLE_BYTES ? extent->bytes : SAMPLE_BYTES;
        /* At its start, its middle and its end. */
        for (uint64_t halves = 0; extent->data && size > 0 && halves <= 2; halves++)
            hash = XXH3_64bits_withSeed(
                (const uint8_t *)extent->data + (extent->bytes - size) * halves / 2, size, hash);
    }
    return hash;
}

struct parallel_copy {
    const struct safetensors_layout *layout;
    uint8_t *to;
    atomic_uint_fast64_t taken;
};

static void *copy_pieces(void *argument)
{
    struct parallel_copy *copy = argument;
    const struct extent *extent = copy->layout->extents;
    uint64_t total = copy->layout->bytes;
    uint64_t start = 0; /* of the extent */
    for (uint64_t at; (at = atomic_fetch_add(&copy->taken, SAFETENSORS_PIECE_BYTES)) < total;) {
        uint64_t end = total - at < SAFETENSORS_PIECE_BYTES ? total : at + SAFETENSORS_PIECE_BYTES;
        for (uint64_t size; at < end; at += size) {
            while (start + extent->bytes <= at)
                start += extent++->bytes;
            size = (start + extent->bytes < end ? start + extent->bytes : end) - at;
            if (extent->data)
                uncached_copy(copy->to + at, (const uint8_t *)extent->data + (at - start), size);
        }
    }
    return NULL;
}

void safetensors_copy(const struct safetensors_layout *layout, uint8_t *to, unsigned threads)
{
    uint64_t pieces = layout->bytes / SAFETENSORS_PIECE_BYTES;
    parallel_run(pieces < threads ? (unsigned)pieces : threads, copy_pieces,
                 &(struct parallel_copy){layout, to});
}

bool safetensors_write(const struct safetensors_layout *layout, int fd)
{
    for (size_t i = 0; i < layout->extent_count; i++)
        if (!io_write_all(fd, layout->extents[i].data, layout->extents[i].bytes))
            return false;
    return true;
}
