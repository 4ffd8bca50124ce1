/* The index of a TensorFlow checkpoint, which says where each tensor lies in the data files. */
#pragma once

#include "client/cli/formats/input.h"

struct bundle_tensor {
    const char *name;
    bool is_integer_scalar;
    uint64_t shard, shard_count, offset, size;
};

/* It ends in a table's magic number, as an index and a V1 checkpoint do. */
bool tensor_bundle_is_table(const struct input *input);
/* Visits the tensors, as far as the index can be understood. */
void tensor_bundle_read(const struct input *index,
                        void (*visit)(void *, const struct bundle_tensor *), void *context);
