/*
 * The header of a safetensors file, or the whole file if it does not start with a brace. Each
 * tensor that is listed can be read, and comes back the same from a snapshot of them all.
 */
#include <endian.h>
#include <string.h>

#include "client/lib/tensors/safetensors_read.h"
#include "client/lib/tensors/safetensors_write.h"
#include "client/lib/tensors/tensor_shape.h"
#include "common/scope.h"
#include "tests/fuzz/fuzz.h"

enum {
    DATA_BYTES = 256
};

static void write_with_data(const char *header, size_t size)
{
    scoped_memory uint8_t *file = malloc(SAFETENSORS_LENGTH_BYTES + size + DATA_BYTES);
    memcpy(file, &(uint64_t){htole64(size)}, SAFETENSORS_LENGTH_BYTES);
    memcpy(file + SAFETENSORS_LENGTH_BYTES, header, size);
    for (size_t i = 0; i < DATA_BYTES; i++)
        file[SAFETENSORS_LENGTH_BYTES + size + i] = (uint8_t)i;
    fuzz_write_file("given", file, SAFETENSORS_LENGTH_BYTES + size + DATA_BYTES);
}

static uint64_t measure(const epochd_tensor *tensor)
{
    uint64_t bytes;
    expect(tensor_measure(tensor, &bytes, &(struct error){0}));
    return bytes;
}

/* Into a buffer of just its size, which the caller frees. */
static epochd_tensor read_one(const epochd_tensors *file, epochd_tensor tensor)
{
    tensor.data = malloc(measure(&tensor));
    expect(epochd_tensors_read_into(file, &tensor, 1) == EPOCHD_OK);
    return tensor;
}

static void check_snapshot(const epochd_tensor *tensors, size_t count)
{
    struct error error;
    struct safetensors_header header = {0};
    SCOPED(safetensors_layout_clear) struct safetensors_layout layout;
    expect(safetensors_plan(&layout, tensors, count, &header, &error));
    scoped_memory uint8_t *copy = malloc(layout.bytes);
    safetensors_copy(&layout, copy, 1);
    fuzz_write_file("snapshot", copy, layout.bytes);
    free(header.text);

    epochd_tensors *file = safetensors_open("snapshot", &error);
    expect(file);
    for (size_t i = 0; i < count; i++) {
        scoped_memory void *data = read_one(file, tensors[i]).data;
        expect(memcmp(data, tensors[i].data, measure(&tensors[i])) == 0);
    }
    epochd_tensors_close(file);
}

void fuzz_run(char *data, size_t size)
{
    fuzz_enter_scratch();
    if (*data == '{')
        write_with_data(data, size);
    else
        fuzz_write_file("given", data, size);
    struct error error;
    epochd_tensors *file = safetensors_open("given", &error);
    if (!file) {
        expect_error(&error);
        return;
    }
    size_t count;
    const epochd_tensor *listed = epochd_tensors_list(file, &count);
    scoped_memory epochd_tensor *tensors = calloc(count + 1, sizeof *tensors);
    for (size_t i = 0; i < count; i++)
        tensors[i] = read_one(file, listed[i]);
    check_snapshot(tensors, count);
    while (count > 0)
        free(tensors[--count].data);
    epochd_tensors_close(file);
}
