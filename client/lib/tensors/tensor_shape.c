#include "client/lib/tensors/tensor_shape.h"

#include <inttypes.h>
#include <string.h>

#include "common/scope.h"
#include "common/text.h"

/* Far above any memory, and low enough that the sizes of all tensors can be added up. */
#define MAX_TENSOR_BYTES (UINT64_C(1) << 42)

static const struct {
    const char *name;
    size_t bytes;
} dtypes[] = {
    [EPOCHD_BOOL] = {"BOOL", 1},       [EPOCHD_U8] = {"U8", 1},
    [EPOCHD_I8] = {"I8", 1},           [EPOCHD_U16] = {"U16", 2},
    [EPOCHD_I16] = {"I16", 2},         [EPOCHD_U32] = {"U32", 4},
    [EPOCHD_I32] = {"I32", 4},         [EPOCHD_U64] = {"U64", 8},
    [EPOCHD_I64] = {"I64", 8},         [EPOCHD_F16] = {"F16", 2},
    [EPOCHD_BF16] = {"BF16", 2},       [EPOCHD_F32] = {"F32", 4},
    [EPOCHD_F64] = {"F64", 8},         [EPOCHD_F8_E4M3] = {"F8_E4M3", 1},
    [EPOCHD_F8_E5M2] = {"F8_E5M2", 1}, [EPOCHD_C64] = {"C64", 8},
};

const char *dtype_name(epochd_dtype dtype)
{
    return (size_t)dtype < COUNT_OF(dtypes) ? dtypes[dtype].name : NULL;
}

size_t dtype_bytes(epochd_dtype dtype)
{
    return dtypes[dtype].bytes;
}

bool dtype_from_name(const char *name, epochd_dtype *dtype)
{
    for (size_t i = 0; name && i < COUNT_OF(dtypes); i++) {
        if (dtypes[i].name && strcmp(dtypes[i].name, name) == 0) {
            *dtype = (epochd_dtype)i;
            return true;
        }
    }
    return false;
}

bool tensor_measure(const epochd_tensor *tensor, uint64_t *bytes, struct error *error)
{
    if (!tensor->name)
        return fail(error, ERROR_INVALID, "a tensor has no name");
    if (!dtype_name(tensor->dtype))
        return fail(error, ERROR_INVALID, "tensor \"%s\" has no known dtype", tensor->name);
    if (tensor->ndim > LIMIT_TENSOR_DIMENSIONS || (tensor->ndim && !tensor->shape))
        return fail(error, ERROR_INVALID, "tensor \"%s\" needs a shape of at most %d dimensions",
                    tensor->name, LIMIT_TENSOR_DIMENSIONS);

    *bytes = dtype_bytes(tensor->dtype);
    for (size_t i = 0; i < tensor->ndim; i++)
        if (tensor->shape[i] > INT64_MAX ||
            __builtin_mul_overflow(*bytes, tensor->shape[i], bytes) || *bytes > MAX_TENSOR_BYTES)
            return fail(error, ERROR_INVALID,
                        "tensor \"%s\" is over the limit of %" PRIu64 " bytes", tensor->name,
                        MAX_TENSOR_BYTES);
    return true;
}

bool tensor_check(const epochd_tensor *tensor, uint64_t *bytes, struct error *error)
{
    if (!tensor_measure(tensor, bytes, error))
        return false;
    return *bytes == 0 || tensor->data ||
           fail(error, ERROR_INVALID, "tensor \"%s\" has no data", tensor->name);
}

struct tensor_text tensor_describe(const epochd_tensor *tensor)
{
    struct tensor_text out;
    text_format(out.text, sizeof out.text, "%s[", dtype_name(tensor->dtype));
    for (size_t i = 0; i < tensor->ndim; i++)
        text_append(out.text, sizeof out.text, "%s%" PRIu64, i ? ", " : "", tensor->shape[i]);
    text_append(out.text, sizeof out.text, "]");
    return out;
}
