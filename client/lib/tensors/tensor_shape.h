/* Types and shapes of tensors. */
#pragma once

#include "client/lib/base/api.h"

/* As the safetensors format spells it. */
const char *dtype_name(epochd_dtype dtype);
size_t dtype_bytes(epochd_dtype dtype);
bool dtype_from_name(const char *name, epochd_dtype *dtype);

/* Checks all but the data, and gives its size. */
bool tensor_measure(const epochd_tensor *tensor, uint64_t *bytes, struct error *error);
/* As tensor_measure(), for one that is about to be read or written. */
bool tensor_check(const epochd_tensor *tensor, uint64_t *bytes, struct error *error);

struct tensor_text {
    char text[256];
};

/* "F32[3, 4]". */
struct tensor_text tensor_describe(const epochd_tensor *tensor);
